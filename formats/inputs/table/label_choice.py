"""Which column is the label. It is chosen once for all of a build's tables, as if the user had given the option."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from shardwright.formats.inputs.base import ReadOptions
from shardwright.formats.inputs.errors import UnclearLabel, several_labels
from shardwright.formats.inputs.labels import NO_LABEL, as_integer, is_gap, is_label_name, plain_name
from shardwright.formats.inputs.table import names
from shardwright.formats.inputs.table.label_roles import are_measurements, is_flag_column, is_one_hot, is_target
from shardwright.formats.inputs.table.nested import parsed
from shardwright.formats.inputs.table.profile import Column, Level, Profile, count_distinct
from shardwright.formats.inputs.table.source import Row, names_image
from shardwright.storage.errors import UsageError

#: A table this short may name every class only once.
_TINY = 10
#: Whole numbers up to this are taken for grades or class ids, whatever their column is called.
_FEW_GRADES = 20


@dataclass
class Candidates:
    """The columns that no other role has taken, in tables that have the same columns."""

    where: str
    columns: dict[str, Column]
    #: How many rows the tables have, and how many of them fill each column, not counting test tables.
    rows: int
    filled: Mapping[str, int]
    #: Those that the file itself declares to be classes.
    declared: Collection[str] = ()
    has_header: bool = True
    has_captions: bool = False
    has_boxes: bool = False
    has_masks: bool = False
    has_decimal_comma: bool = False
    #: Other tables describe the same images.
    is_joined: bool = False


def choose_label(tables: Sequence[Candidates], withheld: Collection[str], options: ReadOptions) -> ReadOptions:
    """The options with label or label_columns set. withheld: the plain names of the columns that test tables lack.

    The label may list several columns, of which each table takes the first that it has.
    """
    if options.target:
        if options.label_columns or options.label not in (None, NO_LABEL):
            raise UsageError("A table gives a label or a regression target. Give --label or --target, not both.")
        return replace(options, label=options.target)
    if options.label or options.label_columns:
        return options
    training = [table for table in tables if table.rows] or tables
    named = {table.where: _narrowed(_named(table), withheld) for table in training}
    if not any(named.values()):
        if numbered := _numbered_labels(training[0]):
            return replace(options, label_columns=numbered)
        return _guess(training, withheld, options)
    for table in training:
        joined = [x for other in training if other.is_joined and table.is_joined for x in named[other.where]]
        if len(choices := _distinct_names([*named[table.where], *joined])) > 1:
            raise several_labels(table.where, "columns", choices)
    for where, (column, *_) in ((where, some) for where, some in named.items() if some):
        compared = int((column.hashes != 0).sum())
        if 3 * column.distinct > 2 * compared > 2 * _TINY and not column.has_fractions and _may_be_measure(column):
            raise _classes_or_measure(where, column.name)
    chosen = _distinct_names([column for columns in named.values() for column in columns])
    known = {plain_name(name) for table in training if named[table.where] for name in table.columns}
    for table in tables:
        own = [column for column in table.columns.values() if plain_name(column.name) not in known]
        if named.get(table.where) or table.is_joined or names.named(table.columns, *map(plain_name, chosen)):
            continue
        # A test table may call the label by another usual name, but gets none by guessing.
        if not table.rows and table.has_header:
            chosen += [column.name for column in _narrowed(_named(table), ()) if column in own][:1]
        elif guessed := [column.name for column in own if may_be_label(column, table)]:
            raise UnclearLabel(
                f"{table.where} lacks the column {chosen[0]} of the other tables, but has {guessed[0]}.\n"
                f"Give --label {_listed([*chosen, guessed[0]])} if that is its label, or --label {_listed(chosen)}."
            )
    return replace(options, label=_listed(chosen))


def _listed(columns: Sequence[str]) -> str:
    return ",".join(f'"{name}"' if "," in name else name for name in columns)


def _distinct_names(columns: Sequence[Column]) -> list[str]:
    return list({plain_name(column.name): column.name for column in columns}.values())


def _named(table: Candidates) -> list[Column]:
    filled = (column for column in table.columns.values() if column.filled)
    return [column for column in filled if column.name in table.declared or is_label_name(column.name)]


def _narrowed(columns: list[Column], withheld: Collection[str]) -> list[Column]:
    """A box's own class comes before its image's, what test tables lack before the rest, and a name before its id."""
    columns = [column for column in columns if column.is_nested] or columns
    columns = [column for column in columns if plain_name(column.name) in withheld] or columns
    texts = [column for column in columns if column.level == Level.TEXT]
    if len(texts) != 1:
        return columns
    return [x for x in columns if not (x.is_whole and x.distinct > 1 and x.pairs_with(texts[0]))]


def _guess(tables: Sequence[Candidates], withheld: Collection[str], options: ReadOptions) -> ReadOptions:
    """No column has a label's name."""
    classes: list[Column] = []
    flags: list[Column] = []
    targets: list[Column] = []
    tables = [table for table in tables if not table.has_captions and not table.has_masks]
    possible = [(table, x) for table in tables for x in table.columns.values() if not _is_never_label(x, table)]
    for table, column in [pair for pair in possible if plain_name(pair[1].name) in withheld] or possible:
        if is_target(column, table.has_decimal_comma):
            is_filled = _filled(column, table) == 1 or (len(table.columns) == 1 and _filled(column, table) > 2 / 3)
            targets += [column] * (is_filled and not table.has_boxes and not column.varies)
        elif column.filled and is_flag_column(column) and not table.has_boxes:
            flags.append(column)
        elif may_be_label(column, table):
            classes.append(column)
    where = tables[0].where if tables else ""
    flag_sets = [[column for column in flags if column in table.columns.values()] for table in tables]
    if len(flags := max(flag_sets, key=len, default=[])) > 1:
        if classes and not is_one_hot(flags):
            advice = f"\nIf each of these columns is a class: --label-columns '{_listed([x.name for x in flags])}'."
            raise several_labels(where, "columns", _distinct_names([*classes, *flags]), advice)
        return replace(options, label_columns=tuple(_distinct_names([x for some in flag_sets for x in some])))
    classes += [x for table, some in zip(tables, flag_sets) for x in some if may_be_label(x, table)]
    classes = [column for column in classes if column.distinct > 1] or ([] if targets else classes)
    if len(classes) == 1 and targets and names.is_unnamed(classes[0].name):
        raise UnclearLabel(
            f"{where} has no header to say which column is the label.\n"
            f"  --label {classes[0].name}: its values are the classes\n"
            f"  --target {targets[0].name}: its numbers are a regression target"
        )
    if any(table.has_boxes for table in tables):
        classes = [column for column in classes if column.varies] or classes
    chosen = _distinct_names(_narrowed(classes, ()) or targets * (len(_distinct_names(targets)) == 1))
    if len(chosen) > 1:
        measures = [column.name for column in classes if _may_be_measure(column)]
        advice = f" If {measures[0]} is a measurement, give --target {measures[0]}." if measures else ""
        raise several_labels(where, "columns", chosen, advice)
    if classes and any(table.has_boxes for table in tables) and _may_describe_boxes(classes[0]):
        raise UnclearLabel(
            f"{where}: {chosen[0]} may be the class of each box, or just describe it or its image.\n"
            f"  --label {_listed(chosen)}: it is the class\n  --label {NO_LABEL}: the boxes have no class"
        )
    if not chosen and len(asked_for := [x for _, x in possible if plain_name(x.name) in withheld]) == 1:
        if asked_for[0].is_numeric and names.fits(names.MEASURE, asked_for[0].name):
            return replace(options, label=asked_for[0].name, target=asked_for[0].name)
        if asked_for[0].is_numeric:
            classes, chosen = asked_for, [asked_for[0].name]
    if classes and _may_be_measure(classes[0]):
        raise _classes_or_measure(where, chosen[0])
    return replace(options, label=_listed(chosen) or NO_LABEL)


def _may_describe_boxes(column: Column) -> bool:
    if names.is_unnamed(column.name) or names.fits(names.KIND, column.name) or column.is_nested:
        return False
    is_of_images = not column.varies and count_distinct(column.images) < len(column.images)
    return column.is_numeric or is_of_images


def likely_labels(where: str, rows: Sequence[Row], keys: Sequence[str]) -> list[str]:
    """Those of these keys of a few records whose values look like classes."""
    profile = Profile.of(rows)
    columns = {name: column for name, column in profile.columns(keys).items() if name in keys}
    table = Candidates(where, columns, profile.rows, profile.filled)
    return [name for name, column in columns.items() if may_be_label(column, table)]


def _classes_or_measure(where: str, name: str) -> UnclearLabel:
    return UnclearLabel(
        f"{where}: the whole numbers in {name} may be class ids or measurements.\n"
        f"  --label {name}: they are classes\n"
        f"  --target {name}: they are a regression target\n"
        f"  --label {NO_LABEL}: they are just a field"
    )


def _numbered_labels(table: Candidates) -> tuple[str, ...]:
    """label1, label2 and so on list an image's labels if they share values. Else they may be levels of a hierarchy."""
    found = [x for x in table.columns.values() if names.fits(names.NUMBERED_LABEL, x.name) and not x.has_fractions]
    if len(found) < 2 or all(map(is_flag_column, found)):
        return ()
    if not found[1].where(found[0].values).any():
        advice = f"\nIf they list an image's labels: --label-columns {found[0].name}..{found[-1].name}."
        raise several_labels(table.where, "columns", _distinct_names(found), advice)
    return tuple(column.name for column in found)


def _filled(column: Column, table: Candidates) -> float:
    """The share of rows with a value."""
    if column.is_nested or not table.rows:
        return column.filled / max(column.rows, 1)
    return table.filled.get(column.name, 0) / table.rows


def _is_never_label(column: Column, table: Candidates) -> bool:
    if plain_name(column.name) == "id" and len(table.columns) == 1:  # Image,Id: the animal that the image shows.
        return False
    if names.is_unnamed(column.name) and table.has_header:  # The index that pandas writes.
        return True
    is_of_box = table.has_boxes and names.fits(names.PER_BOX, column.name)
    return is_of_box or column.is_in_pixels or names.fits(names.NEVER_LABEL, column.name)


def may_be_label(column: Column, table: Candidates) -> bool:
    """Whether its values look like classes."""
    # Taking a sparse column, such as a flag, for the label would leave most rows out. Backgrounds have no class.
    if _is_never_label(column, table) or _filled(column, table) <= (0 if table.has_boxes else 2 / 3):
        return False
    if column.is_numeric and (column.has_fractions or names.fits(names.MEASURE, column.name)):
        return False
    if are_measurements(column.values):
        return False
    is_list_of_pairs = not table.has_header and len(table.columns) == 1
    values = column.items if is_list_of_pairs else column.values
    if not all(isinstance(value, str | int) and _may_name_class(str(value)) for value in values):
        return False
    compared = int((column.hashes != 0).sum())
    if is_prose(column) or (column.distinct == compared > 3 and column.is_numeric):
        return False
    return 3 * column.distinct <= 2 * compared or compared <= _TINY or is_list_of_pairs


def _may_name_class(text: str) -> bool:
    is_date = text[:4].isdigit() and text[4:5] in ("-", "/") and text[5:7].isdigit()
    is_date = is_date or (text.count("/") + text.count(".") == 2 and text.replace("/", "").replace(".", "").isdigit())
    is_object = text[:1] in "{[(" and not {"{", ".", "("}.isdisjoint(text) and parsed(text) is not text
    return not ("://" in text or names_image(text) or is_date or is_object)


def is_prose(column: Column) -> bool:
    texts = [value for value in column.items if isinstance(value, str) and not value.startswith(("[{", "{"))]
    spaces = sum(text.count(" ") for text in texts)
    return spaces >= 3 * len(column.items) > 0 and 2 * column.distinct > (column.hashes != 0).sum()


def _may_be_measure(column: Column) -> bool:
    """Class ids are small, or run from 0 without a gap. A list without a header has nothing else to give."""
    if not column.is_numeric or names.is_unnamed(column.name):
        return False
    numbers = [as_integer(value) for value in column.values if not is_gap(value)]
    if None in numbers:  # 007 is a name.
        return False
    lowest, highest = min(filter(None, numbers), default=0), max(filter(None, numbers), default=0)
    return lowest < -1 or highest > max(_FEW_GRADES, column.distinct - 1)
