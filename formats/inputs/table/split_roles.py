"""Which column gives the splits, and what its values stand for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from shardwright.formats.inputs.base import ReadOptions
from shardwright.formats.inputs.labels import as_flag, as_integer, is_gap, is_label_name, plain_name
from shardwright.formats.inputs.table import names
from shardwright.formats.inputs.table.label_roles import is_flag_column
from shardwright.formats.inputs.table.profile import Column
from shardwright.formats.split_names import TEST, TRAIN, split_named, split_of_file, split_of_folder
from shardwright.storage import paths
from shardwright.storage.errors import UsageError

_MOST_SPLITS = 20


@dataclass(frozen=True)
class SplitRole:
    column: str
    #: By _key. If empty, the values are the splits' names.
    meanings: Mapping[str, str] = field(default_factory=dict)
    #: Values are read as folder names are, so train2017 is train. Not set if that would merge two splits.
    as_folders: bool = False

    def split_of(self, value: Any) -> str | None:
        if value is None:
            return None
        if self.meanings:
            return self.meanings.get(_key(value))
        return _split_named(str(value), self.as_folders)

    def __str__(self) -> str:
        meanings = ", ".join(f"{value}={split}" for value, split in self.meanings.items())
        return f"{self.column} ({meanings})" if meanings else self.column


@lru_cache(maxsize=4096)
def _split_named(text: str, as_folder: bool) -> str | None:
    return None if is_gap(text) else (as_folder and split_of_folder(text.strip())) or split_named(text)


def _key(value: Any) -> str:
    """1, 1.0 and True are one value."""
    number = as_integer(value)
    flag = as_flag(value) if number is None else None
    return str(number if number is not None else flag if flag is not None else value).strip().lower()


def find_split(where: str, free: Mapping[str, Column], options: ReadOptions) -> SplitRole | None:
    """Raises UsageError for a column that clearly gives splits but does not say which."""
    if options.split_field == names.NONE:
        return None
    meanings = _meanings(options.split_values)
    if options.split_field:
        found = [name for name in [names.column_called(free, options.split_field)] if name]
    else:
        usual = names.named(free, *names.SPLITS)
        found = [name for name in dict.fromkeys([*usual, *free]) if _holds_splits(free[name], name in usual)]
        flags = sum(bool(column.filled) and is_flag_column(column) for column in free.values())
        found = found or [name for name in free if _holds_codes(free[name], paths.name(where), flags)]
    if not found:
        return None
    column = free[found[0]]
    if rivals := [name for name in found[1:] if not column.pairs_with(free[name]) and plain_name(found[0]) != "split"]:
        raise UsageError(
            f"{where}: several columns could give the splits: {', '.join([found[0], *rivals])}.\n"
            f"Choose one with --split-field NAME, or give --split-field {names.NONE}."
        )
    values = [value for value in column.values if not is_gap(value)]
    short, long = ({_split_named(str(value), as_folder) for value in values} for as_folder in (True, False))
    role = SplitRole(column.name, meanings or _meanings_by_name(column), len(short) >= len(long))
    unknown = sorted({_key(value) for value in values if not role.split_of(value)})
    if unknown and (role.meanings or not any(map(role.split_of, values)) or _are_codes(column)):
        shown = sorted(set(map(_key, values)))[:_MOST_SPLITS]
        example = ",".join(f"{value}={split}" for value, split in zip(shown, (TRAIN, "valid", TEST)))
        raise UsageError(
            f"{where}: the column {column.name} seems to give splits, but which does {unknown[0]} stand for?"
            f" It holds {', '.join(shown)}.\nSay so, as in --split-values {example}, or keep it as a field with "
            f"--split-field {names.NONE}."
        )
    return role


def _meanings(pairs: tuple[str, ...]) -> dict[str, str]:
    meanings = {}
    for pair in pairs:
        value, equals, name = pair.rpartition("=")
        if not equals or not (split := split_named(name)):
            raise UsageError(f"--split-values {','.join(pairs)}: give pairs such as 0=train,1=valid,2=test.")
        meanings[_key(value)] = split
    return meanings


def _meanings_by_name(column: Column) -> dict[str, str]:
    """The name of is_train or is_test says what 1 and 0 mean."""
    flag = names.SPLIT_FLAG.fullmatch(plain_name(column.name))
    split = split_named(flag[2]) if flag else None
    return {"1": split, "0": TEST if split == TRAIN else TRAIN} if split else {}


def _holds_splits(column: Column, has_usual_name: bool) -> bool:
    """One unknown word does not make a column of splits something else, nor does one train make vehicles splits."""
    if len(column.values) > _MOST_SPLITS * (20 if has_usual_name else 1) or column.is_numeric:
        return False
    texts = [value for value in column.values if isinstance(value, str) and not is_gap(value)]
    if plain_name(column.name) == names.SPLITS[0] and not _are_codes(column):
        return any(map(split_named, texts))
    known = [text for text in texts if split_of_folder(text.strip())]
    mostly = 2 * column.where(known).sum() > (column.hashes != 0).sum()
    if len({split_of_folder(text.strip()) for text in known}) > 1:
        return has_usual_name or bool(mostly)
    return bool(known) and (bool(mostly) if has_usual_name else known == texts and not is_label_name(column.name))


def _are_codes(column: Column) -> bool:
    values = [value for value in column.values if not is_gap(value)]
    return bool(values) and all(as_integer(value) is not None or as_flag(value) is not None for value in values)


def _holds_codes(column: Column, file_name: str, flags: int) -> bool:
    """Among several columns of flags, a bare `train` is more likely the vehicle."""
    flag = names.SPLIT_FLAG.fullmatch(plain_name(column.name))
    if flag and (flag[0] != TRAIN or flags == 1):
        return bool(column.values) and all(as_flag(value) is not None for value in column.values)
    is_usual = plain_name(column.name) in names.NUMBERED_SPLITS
    if names.is_unnamed(column.name) and len(column.values) <= 3:  # list_eval_partition.txt, but not train_split.txt
        is_usual = "partition" in file_name.lower() or ("split" in file_name.lower() and not split_of_file(file_name))
    return is_usual and _are_codes(column) and len(column.values) <= _MOST_SPLITS
