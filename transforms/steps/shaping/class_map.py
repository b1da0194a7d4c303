"""The file of --class-map: a table, JSON or YAML that gives some classes a new name, or none."""

import json
import re
import unicodedata
from collections.abc import Iterator
from typing import Any

from shardwright.formats.inputs.labels import as_integer, plain_name, tidy
from shardwright.formats.inputs.reading.files import extension_of, size_of
from shardwright.formats.inputs.reading.lines import Block
from shardwright.formats.inputs.table.delimited import Dialect
from shardwright.formats.text import decode_text
from shardwright.storage import store_for
from shardwright.storage.errors import UsageError

#: Each listed class's new name, by its class_key. None drops it.
ClassMap = dict[str, str | None]
#: Stands for every class that is not listed.
OTHERS = "*"

#: Its place in the file, the class, and its new name.
_Entry = tuple[str, Any, Any]
# The map is part of the job's graph, whose size Dataflow limits.
_LARGEST_FILE = 4 << 20
_SEPARATORS = ("\t", ";", "|", ",")
_NOUN = "(class|label|category|name|id)(e?s)?"
_OLD = "(from|old|source|src|orig|original|input|current|raw|before|fine)"
_NEW = "(to|new|target|dst|dest|destination|output|mapped|maps|merged?|renamed?|into|final|after|coarse|replacement)"
_is_old_column = re.compile(f"({_NOUN})*{_OLD}({_NOUN})*").fullmatch
_is_new_column = re.compile(f"({_NOUN})*(map)?{_NEW}+({_NOUN})*").fullmatch
_is_class_column = re.compile(f"({_NOUN})+").fullmatch
_SHAPE = "Give each class and its new name, as in `kitten,cat`. An empty new name drops the class."


def class_key(name: str) -> str:
    """Equal for 3 and 3.0, and for a name as it is typed and as macOS spells it in a folder's name."""
    return unicodedata.normalize("NFC", name) if (number := as_integer(name)) is None else str(number)


def read_class_map(url: str) -> ClassMap:
    """Raises UsageError and DataError."""
    if (size := size_of(url)) is None:
        raise UsageError(f"--class-map {url}: there is no such file.")
    if size > _LARGEST_FILE:
        raise UsageError(f"--class-map {url}: a class map may have at most {_LARGEST_FILE >> 20} MiB.")
    if (extension := extension_of(url)) in ("xlsx", "xls", "ods"):
        raise UsageError(f"--class-map {url}: it is a spreadsheet. Save it as CSV.")
    text = decode_text(store_for(url).read(url), url)
    read = {"json": _json_entries, "yaml": _yaml_entries, "yml": _yaml_entries}.get(extension, _table_entries)
    try:
        return _collected(read(text, url))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"--class-map {url}: {error}") from None


def _collected(entries: Iterator[_Entry]) -> ClassMap:
    class_map: ClassMap = {}
    for place, old, new in entries:
        if not isinstance(old, str) or not tidy(old) or not isinstance(new, str | None):
            raise ValueError(f"{place} is not one class and one new name. {_SHAPE}")
        name = tidy(new or "") or None
        if (earlier := class_map.setdefault(class_key(tidy(old)), name)) != name:
            targets = " and ".join(f"mapped to {one!r}" if one else "dropped" for one in (earlier, name))
            raise ValueError(f"{place}: the class {tidy(old)!r} is both {targets}. Keep one of the two.")
    if not class_map:
        raise ValueError(f"it lists no class. {_SHAPE}")
    return class_map


def _columns(cells: list[str]) -> tuple[int, int] | None:
    """Where a header has the classes and their new names."""
    words = [plain_name(cell).replace("_", "") for cell in cells]
    old, plain, new = (
        [place for place, word in enumerate(words) if fits(word)]
        for fits in (_is_old_column, _is_class_column, _is_new_column)
    )
    # Ids may stand beside the names.
    old, new = ([x for x in found if not words[x].endswith("id")] or found for found in (old or plain, new))
    return (old[0], new[0]) if len(old) == len(new) == 1 else None


def _table_entries(text: str, url: str) -> Iterator[_Entry]:
    lines = re.sub(r'(?i)\A"?sep=.*', "", re.sub(r"\r\n?", "\n", text))
    block = Block(lines.encode(), 0, 1)
    readings = {one: Dialect(one).rows_until_fault(block, url) for one in _SEPARATORS}
    separator = max(readings, key=lambda one: sum(len(cells) > 1 for *_, cells in readings[one]))
    rows = [(place, cells) for _, place, cells in Dialect(separator).rows([block], url)]
    rows = [(place, cells) for place, cells in rows if len(cells) > 1 or not cells[0].startswith("#")]
    # Only a title may stand above the header.
    first = next((at for at, (_, cells) in enumerate(rows) if sum(map(bool, cells)) > 1), 0)
    header = _columns(rows[first][1]) if rows else None
    old, new = header or (0, 1)
    for place, cells in rows[first + 1 :] if header else rows:
        if len(cells) <= max(old, new):
            raise ValueError(f"{place} has no cell for the new name: {separator.join(cells)!r:.80}. {_SHAPE}")
        if any(cells[len(rows[first][1]) if header else 2 :]):
            raise ValueError(
                f"{place} has {len(cells)} cells. Put a name that holds {separator!r} in quotes or, "
                "in a table with more than two columns, name two of them `from` and `to`."
            )
        yield place, cells[old], cells[new]


class _Pairs(list[tuple[Any, Any]]):
    """A JSON object or YAML mapping, in which a repeated key still shows."""


def _json_entries(text: str, url: str) -> Iterator[_Entry]:
    return _entries(json.loads(text, object_pairs_hook=_Pairs, parse_int=str, parse_float=str))


def _yaml_entries(text: str, url: str) -> Iterator[_Entry]:
    import yaml  # It takes 20 ms to load.

    def value_of(node: yaml.Node | None, depth: int) -> Any:
        """Every scalar stays the text that was typed: no is not False, nor is 007 seven."""
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag.endswith(":null") else node.value
        if node is None or depth > 1:
            return _Pairs()
        if isinstance(node, yaml.MappingNode):
            return _Pairs((value_of(key, 2), value_of(value, depth + 1)) for key, value in node.value)
        return [value_of(item, depth + 1) for item in node.value]

    try:
        return _entries(value_of(yaml.compose(text, yaml.SafeLoader), 0))
    except yaml.YAMLError as error:
        hint = f' Write {OTHERS} in quotes: "{OTHERS}".' if "alias" in str(error) else ""
        raise ValueError(f"it is not YAML: {' '.join(str(error).split()):.300}.{hint}") from None


def _entries(value: Any) -> Iterator[_Entry]:
    """Of {old: new}, of {new: [old, ...]}, and of a list of pairs or of records."""
    if isinstance(value, _Pairs):
        for key, item in value:
            place = f"the entry {key!r:.80}"
            yield from ((place, old, key) for old in item) if type(item) is list else [(place, key, item)]
        return
    for number, item in enumerate(value if isinstance(value, list) else [value], 1):
        place = f"item {number}"
        if type(item) is list and len(item) == 2:
            yield place, item[0], item[1]
        elif isinstance(item, _Pairs) and (header := _columns([str(key) for key, _ in item])):
            yield place, item[header[0]][1], item[header[1]][1]
        elif isinstance(item, _Pairs) and len(item) == 1:
            yield from _entries(item)
        else:
            yield place, None, None
