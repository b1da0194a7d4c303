"""The one step that gives every column its role, for all of a build's tables together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, filterfalse

import numpy as np

from shardwright.formats.inputs.base import ReadOptions
from shardwright.formats.inputs.labels import is_gap, plain_name
from shardwright.formats.inputs.table import label_roles, names
from shardwright.formats.inputs.table.box_roles import find_boxes, refuse_rotated_boxes
from shardwright.formats.inputs.table.given_columns import label_names, refuse_unknown_columns, spelled_out
from shardwright.formats.inputs.table.group import Group, image_sizes
from shardwright.formats.inputs.table.image_columns import find_pictures
from shardwright.formats.inputs.table.known_layouts import with_known_layouts
from shardwright.formats.inputs.table.label_choice import Candidates, choose_label, is_prose
from shardwright.formats.inputs.table.label_roles import ClassColumn, FlagColumns, LabelRole
from shardwright.formats.inputs.table.profile import Column, Level, number_of
from shardwright.formats.inputs.table.roles import Roles
from shardwright.formats.inputs.table.split_roles import find_split
from shardwright.storage.errors import UsageError

# The largest plates have so many columns of wells.
_LARGEST_GRID = 48


@dataclass
class _Draft:
    group: Group
    roles: Roles
    columns: dict[str, Column]
    #: Those without a role so far.
    free: dict[str, Column]
    is_joined: bool = False

    def take(self, *taken: str | None) -> None:
        for name in taken:
            self.free.pop(name or "", None)


def assign_roles(groups: Sequence[Group], options: ReadOptions) -> tuple[list[Roles], list[str]]:
    """Each group's roles, and the known layouts that were used. Raises UsageError where a choice is open."""
    drafts = []
    for group in groups:
        columns = group.profile.columns(group.tables[0].columns)
        free = {name: column for name, column in columns.items() if name not in (group.image, *options.drop_fields)}
        drafts.append(_Draft(group, Roles(group.image), columns, free))
    given, (options, layouts) = options, with_known_layouts(options, (draft.columns for draft in drafts))
    _mark_joined(drafts)
    for draft in drafts:
        _assign_all_but_the_label(draft, options)
    every_column = {name: column for draft in drafts for name, column in draft.columns.items()}
    refuse_unknown_columns(groups[0].where, every_column, [draft.roles for draft in drafts], given)
    if any(draft.is_joined and not draft.roles.id for draft in drafts):  # Rows meet by identity, so all use the path.
        for draft in drafts:
            if draft.is_joined and (name := draft.roles.id):
                draft.free[name], draft.roles = draft.columns[name], replace(draft.roles, id=None)
    options = choose_label(list(map(_candidates, drafts)), _withheld(groups), options)
    chosen = [_label_columns(draft, options) for draft in drafts]
    joined = [(draft.roles.boxes, own) for draft, own in zip(drafts, chosen) if draft.is_joined]
    has_other_labels = any(own for _, own in joined) and any(boxes and not own for boxes, own in joined)
    if has_other_labels and not (given.box_columns or given.box_format):  # They would add a class that no table has.
        return assign_roles(groups, replace(given, box_columns=(names.NONE,)))
    for draft, own in zip(drafts, chosen):
        if own:
            _assign_label(draft, own, [some[0] for some in chosen if some], options)
    levels: dict[str, Level] = {}
    for name, column in (item for draft in drafts for item in draft.free.items()):
        levels[plain_name(name)] = max(levels.get(plain_name(name), column.level), column.level)
    return [_with_fields(draft, levels, options) for draft in drafts], layouts


def _mark_joined(drafts: Sequence[_Draft]) -> None:
    images = [(x, np.unique(x.columns[x.group.image].images)) for x in drafts[:64] if not x.group.is_embedded]
    for (one, ours), (other, theirs) in combinations(images, 2):
        if 2 * len(np.intersect1d(ours, theirs, assume_unique=True)) > min(len(ours), len(theirs)):
            one.is_joined = other.is_joined = True


def _assign_all_but_the_label(draft: _Draft, options: ReadOptions) -> None:
    group, free = draft.group, draft.free
    asked = [*label_names(free, options), *options.label_columns, options.caption_field or "", options.target or ""]
    reserved = {name: free.pop(name) for name in {names.column_called(free, x) or "" for x in asked} & free.keys()}
    pictures = tuple(find_pictures(group.tables, group.image, free, options))
    draft.take(*(picture.column for picture in pictures), *group.tables[0].binary)
    split = find_split(group.where, free, options)
    draft.take(split.column if split else None)
    identity = next((x for x in names.named(draft.columns, *names.IDS) if x not in reserved and _is_id(draft, x)), None)
    draft.take(identity)
    measure = partial(image_sizes, group)
    lists = {name: column for name, column in reserved.items() if not column.is_numeric}
    boxes, nested = find_boxes(group.where, free | lists, group.profile.examples, options, measure)
    draft.columns |= nested
    if boxes:
        refuse_rotated_boxes(group.where, free | nested, options)
    free |= reserved
    holder = boxes and boxes.nesting and boxes.nesting.holder  # Its objects may have a key of the same name.
    draft.free = free = {name: free[name] for name in draft.columns if name in free and name != holder} | nested
    if boxes:
        draft.take(*boxes.columns, *boxes.size * boxes.in_pixels)
    texts = {name: column for name, column in free.items() if name not in reserved or options.caption_field}
    captions = tuple(_caption_columns(texts, options))
    draft.take(*captions, *options.drop_fields)
    draft.roles = Roles(group.image, identity, pictures, split, captions, boxes)


def _is_id(draft: _Draft, name: str) -> bool:
    """An "id" may also number an image's captions or boxes, or name the animal that several images show."""
    column = draft.columns[name]
    if name == draft.group.image or not all(type(value) in (str, int) for value in column.values):
        return False
    if draft.group.is_embedded:
        return column.distinct == len(column.hashes) > 0
    return column.pairs_with(draft.columns[draft.group.image])


def _caption_columns(free: Mapping[str, Column], options: ReadOptions) -> list[str]:
    if options.caption_field:
        return list(filter(None, [names.column_called(free, options.caption_field)]))
    texts = [name for name, column in free.items() if all(isinstance(item, str) for item in column.items)]
    prose = [x for x in texts if (names.is_unnamed(x) or names.fits(names.CAPTION, x)) and is_prose(free[x])]
    possible = (free[name] for name in names.named(texts, *names.POSSIBLE_CAPTIONS))
    return (
        names.named(texts, *names.CAPTIONS)[:1]
        or [name for name in texts if names.fits(names.NUMBERED_CAPTION, name)]
        or [name for name in prose if names.is_unnamed(name)][:1]
        or prose * (len(prose) == 1)
        or [x.name for x in possible if not x.is_numeric and 2 * x.distinct > np.count_nonzero(x.hashes)][:1]
    )


def _withheld(groups: Sequence[Group]) -> set[str]:
    """The columns that only the other tables fill, if there are test tables. The label is among those."""
    test, rest = (
        {plain_name(name) for group in groups for name in +group.counts_in(test=is_test)[1]}
        for is_test in (True, False)
    )
    return rest - test if test else set()


def _candidates(draft: _Draft) -> Candidates:
    table, roles = draft.group.tables[0], draft.roles
    return Candidates(
        draft.group.where,
        draft.free,
        *draft.group.counts_in(test=False),
        declared=table.class_names,
        has_header=not all(map(names.is_unnamed, table.columns)),
        has_captions=any(plain_name(name) not in names.POSSIBLE_CAPTIONS for name in roles.captions),
        has_boxes=roles.boxes is not None,
        has_masks=any(picture.is_mask for picture in roles.pictures),
        has_decimal_comma=table.has_decimal_comma,
        is_joined=draft.is_joined,
    )


def _label_columns(draft: _Draft, options: ReadOptions) -> list[Column]:
    if options.label_columns:
        return [draft.free[name] for name in dict.fromkeys(spelled_out(options.label_columns, list(draft.free)))]
    found = (names.column_called(draft.columns, name) for name in label_names(draft.columns, options))
    for name in filter(None, found):
        if name not in draft.free and name not in options.drop_fields:
            raise UsageError(f"{draft.group.where}: {name} cannot be the label too. Its roles are: {draft.roles}.")
        return [draft.columns[name]]
    return []


def _assign_label(draft: _Draft, columns: list[Column], in_all_tables: list[Column], options: ReadOptions) -> None:
    column, where, table = columns[0], draft.group.where, draft.group.tables[0]
    is_fractional = any(label_roles.is_target(some, table.has_decimal_comma) for some in in_all_tables)
    label: LabelRole
    if options.label_columns and not any(x.has_fractions or label_roles.is_flag_column(x) for x in columns if x.filled):
        more = tuple(other.name for other in columns[1:])
        label = ClassColumn(column.name, label_roles.style_of(where, columns, options, of_boxes=False), more=more)
        draft.take(column.name, *more)
    elif options.label_columns:
        label = label_roles.flag_role(where, columns)
        draft.take(*(name for name in label.columns if name not in label.kept))
    elif options.target or (is_fractional and not options.label_separator):
        label = label_roles.target_role(where, column, in_all_tables)
        draft.take(column.name)
    else:
        draft.take(column.name)
        has_ids = label_roles.has_class_ids(column, draft.free.values())
        style = label_roles.style_of(where, in_all_tables, options, of_boxes=bool(draft.roles.boxes), has_ids=has_ids)
        adds_up = not draft.roles.boxes and label_roles.adds_up(where, column, options)
        label = ClassColumn(
            column.name,
            style,
            ids=label_roles.id_column(column, draft.free.values()),
            adds_up=adds_up,
            presence=label_roles.presence_column(draft.free.values()) if adds_up else None,
        )
    draft.roles = replace(draft.roles, label=label, unlabelled_splits=_unlabelled_splits(draft, columns))


def _unlabelled_splits(draft: _Draft, labels: Sequence[Column]) -> frozenset[str | None]:
    if not (role := draft.roles.split) or labels[0].is_nested:
        return frozenset()
    splits = draft.columns[role.column]
    is_labelled = np.logical_or.reduce([(x.hashes != 0) & ~x.where(filter(is_gap, x.values)) for x in labels])
    labelled = {role.split_of(value) for value in splits.values if is_labelled[splits.where([value])].any()}
    return frozenset(map(role.split_of, splits.values)) - labelled - {None}


def _with_fields(draft: _Draft, levels: Mapping[str, Level], options: ReadOptions) -> Roles:
    roles, label = draft.roles, draft.roles.label
    listed = [
        name
        for name, column in draft.free.items()
        if column.varies or (roles.boxes and names.fits(names.PER_BOX, name))
    ]
    fields = [name for name, column in draft.free.items() if column.filled]
    # A label list is sorted and holds each class once, so what goes with each row's label needs the labels beside it.
    if isinstance(label, ClassColumn) and label.adds_up and (listed or label.presence):
        listed = list(dict.fromkeys([label.column, *listed, *filter(None, [label.presence])]))
        fields.insert(0, label.column)
    if isinstance(label, FlagColumns) and options.multi_label:
        raise UsageError("--multi-label is for a table with a row for each label, not a column for each class.")
    types = {Level.INTEGER: int, Level.FLOAT: float}
    numbers = {
        name: types[level]
        for name, column in draft.free.items()
        if draft.group.tables[0].textual and (level := levels[plain_name(name)]) in types
        if not column.is_nested and not f"_{plain_name(name)}".endswith("_id")
    }
    # A width that differs among an image's boxes is theirs.
    sizes = names.named(listed, "width", "height", "w", "h") if roles.boxes else []
    numeric = {name: filterfalse(is_gap, column.values) for name, column in draft.free.items() if column.is_numeric}
    large = [name for name, values in numeric.items() if max(map(number_of, values)) > _LARGEST_GRID]
    placed = {*sizes, *names.points_among(numeric, large)}
    in_pixels = tuple(sorted(name for name, column in draft.free.items() if column.is_in_pixels or name in placed))
    return replace(roles, listed=tuple(listed), numbers=numbers, fields=tuple(fields), in_pixels=in_pixels)
