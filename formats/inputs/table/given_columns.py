"""The columns that options name."""

from collections.abc import Iterator, Mapping, Sequence

from shardwright.formats.inputs.base import ReadOptions
from shardwright.formats.inputs.labels import NO_LABEL, parse_names
from shardwright.formats.inputs.table import names
from shardwright.formats.inputs.table.profile import Column
from shardwright.formats.inputs.table.roles import Roles
from shardwright.storage.errors import UsageError


def label_names(columns: Mapping[str, Column], options: ReadOptions) -> Sequence[str]:
    if not options.label or (options.label == NO_LABEL and NO_LABEL not in columns):
        return ()
    return (options.label,) if names.column_called(columns, options.label) else parse_names(options.label)


def refuse_unknown_columns(
    where: str, columns: Mapping[str, Column], found: Sequence[Roles], options: ReadOptions
) -> None:
    """columns: those of all the tables."""
    ends = (end for name in options.label_columns for end in ([name] if name in columns else name.split("..")))
    asked = {
        "--label": label_names(columns, options),
        "--label-columns": list(ends),
        "--box-columns": options.box_columns,
        "--caption-field": [options.caption_field],
        "--target": [options.target],
        "--mask-field": [options.mask_field],
        "--split-field": [options.split_field],
    }
    for option, given in asked.items():
        for name in given:
            if name and name != names.NONE and not names.column_called(columns, name):
                raise names.no_such_column(where, option, name, list(columns))
    # With inputs of other kinds, it may be one of their fields.
    for name in options.drop_fields if options.kind == "table" else ():
        if name not in columns and not any(name == x.name for roles in found for x in roles.pictures):
            raise names.no_such_column(where, "--drop-field", name, list(columns))
    if (options.box_format or set(options.box_columns) - {names.NONE}) and not any(roles.boxes for roles in found):
        raise _nothing_for("--box-format or --box-columns", "--box-columns", where, columns)
    if options.split_values and not any(roles.split for roles in found):
        raise _nothing_for("--split-values", "--split-field", where, columns)


def _nothing_for(option: str, naming: str, where: str, columns: Mapping[str, Column]) -> UsageError:
    return UsageError(
        f"{where}: no columns were found that {option} could apply to. Name them with {naming}. "
        f"It has: {', '.join(list(columns)[:60])}."
    )


def spelled_out(given: Sequence[str], columns: list[str]) -> Iterator[str]:
    """A..B stands for A, B and the columns between them."""
    for name in given:
        ends = [names.column_called(columns, end) for end in ([name] if name in columns else name.split(".."))]
        if ends[0] and ends[-1]:
            first, last = sorted((columns.index(ends[0]), columns.index(ends[-1])))
            yield from columns[first : last + 1]
