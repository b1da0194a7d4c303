"""Metadata for Hugging Face datasets and the Hub: the features of a table, and the dataset card of a folder."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
import pyarrow as pa
from xxhash import xxh3_64_hexdigest

from shardwright.formats.dataset.description import Dataset, File
from shardwright.formats.images.check import IMAGE_EXTENSIONS
from shardwright.storage import paths

CARD_FILE = "README.md"
IMAGE = pa.struct({"bytes": pa.binary(), "path": pa.string()})
#: Marks a column whose integers are class ids.
CLASS_IDS = {b"holds": b"class ids"}

_DTYPES = {pa.int64(): "int64", pa.float32(): "float32", pa.float64(): "float64", pa.string(): "string"}
_DTYPES |= {pa.binary(): "binary", pa.json_(): "json", IMAGE: "image"}
_MEMBER_TYPES = {
    **dict.fromkeys(("txt", "text", "transcript"), pa.string()),
    **dict.fromkeys(("cls", "cls2", "index", "inx", "id"), pa.int64()),
    **dict.fromkeys(("json", "jsn"), pa.json_()),
    **dict.fromkeys(("npy", "npz", "pth", "ten", "tb", "mp", "msg", "cbor", "gz", "bz2", "xz", "zst", "lz4", "zip")),
}
_TASKS = {"single": "image-classification", "list": "image-classification", "boxes": "object-detection"}
# The Hub refuses a card with 50,000 short names, which take 1.3 MB. Each has its id and an indent beside it.
_MOST_NAME_BYTES, _BYTES_BESIDE_A_NAME = 800_000, 24
_PLAIN_WORDS = re.compile(r"[A-Za-z_][A-Za-z0-9_./ -]*")
_MOST_LISTED_SHARDS, _CLASSES_SHOWN, _LONGEST_SHOWN = 1000, 50, 100


def member_type(name: str) -> pa.DataType | None:
    """What the reader of tar shards makes of a member. None for an array or object, whose shape is not known here."""
    extension = name.rpartition(".")[2].lower()
    return IMAGE if extension in IMAGE_EXTENSIONS else _MEMBER_TYPES.get(extension, pa.binary())


def label_names(classes: Mapping[str, str], schema: pa.Schema) -> list[str]:
    """The names of a ClassLabel, which needs a different one for each id from 0 on. Empty if they are too many."""
    ids, columns = list(map(int, classes)), sum(field.metadata == CLASS_IDS for field in schema)
    size = (max(ids, default=0) + 1) * _BYTES_BESIDE_A_NAME + sum(len(name.encode()) for name in classes.values())
    if not ids or min(ids) < 0 or size * max(columns, 1) > _MOST_NAME_BYTES:
        return []
    names: dict[str, None] = {}
    given = set(classes.values())
    for number in map(str, range(max(ids) + 1)):
        name = classes.get(number, number)
        while name in names or (name in given and name != classes.get(number)):
            name += f" ({number})"
        names[name] = None
    return list(names)


def file_metadata(schema: pa.Schema, classes: Mapping[str, str]) -> dict[str, bytes]:
    """For a Parquet file that is read without the card. Only the features that Arrow's types do not show."""
    features: dict[str, Any] = {field.name: {"_type": "Image"} for field in schema if field.type == IMAGE}
    if names := label_names(classes, schema):
        label = {"names": names, "_type": "ClassLabel"}
        for field in (field for field in schema if field.metadata == CLASS_IDS):
            features[field.name] = {"feature": label, "_type": "Sequence"} if pa.types.is_list(field.type) else label
    return {"huggingface": msgspec.json.encode({"info": {"features": features}})}


def card(dataset: Dataset, format_name: str, schema: pa.Schema | None, about_columns: Mapping[str, str]) -> bytes:
    """README.md of a format's folder. Without a schema, the reader takes the features from the first samples."""
    import yaml  # It takes 20 ms to load, and one process of a build needs it.

    class Dumper(yaml.SafeDumper):
        def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
            """PyYAML would leave 1e3 and 08 bare, which are numbers to the Hub, and spread a text over lines."""
            is_safe = not tag.endswith(":str") or _PLAIN_WORDS.fullmatch(value)
            return super().represent_scalar(tag, value, style if is_safe else '"')

    header = yaml.dump(_header(dataset, format_name, schema), Dumper=Dumper, sort_keys=False, width=1 << 30)
    return f"---\n{header}---\n\n{chr(10).join(_page(dataset, format_name, schema, about_columns))}\n".encode()


def _header(dataset: Dataset, format_name: str, schema: pa.Schema | None) -> dict[str, Any]:
    contents, shards = dataset.contents, {name: split.shards[format_name] for name, split in dataset.splits.items()}
    tasks = [
        _TASKS.get(dataset.label_kind),
        contents.mask and "image-segmentation",
        contents.has_captions and "image-to-text",
    ]
    info: dict[str, Any] = {}
    if schema:
        names = label_names(dataset.classes, schema)
        info["features"] = [_feature(field, names) for field in schema]
    info["splits"] = [
        {"name": name, "num_bytes": sum(file.bytes for file in files), "num_examples": dataset.splits[name].samples}
        for name, files in shards.items()
    ]
    config = {
        "config_name": "default",
        # load_dataset knows a local folder in its cache by the card alone, so the card has to change with the shards.
        "description": f"Shards {xxh3_64_hexdigest(msgspec.json.encode(shards))}",
        "data_files": [{"split": name, "path": _patterns(files)} for name, files in shards.items()],
    }
    tasks = list(filter(None, tasks))
    return {"pretty_name": dataset.name, "task_categories": tasks, "configs": [config], "dataset_info": info}


def _patterns(shards: list[File]) -> list[str]:
    """Exact names if they are few enough, since a pattern would also match shards of an earlier upload."""
    inside = [shard.path.partition("/")[2] for shard in shards]
    if len(inside) <= _MOST_LISTED_SHARDS:
        return inside
    return [f"{paths.parent(inside[0])}/*.{inside[0].rpartition('.')[2]}"]


def _feature(field: pa.Field, names: list[str]) -> dict[str, Any]:
    return {"name": field.name, **_type(field.type, names if field.metadata == CLASS_IDS else [])}


def _type(kind: pa.DataType, names: list[str]) -> dict[str, Any]:
    """In the spelling of push_to_hub, which is the one that the Hub checks for."""
    if pa.types.is_list(kind):
        inner = _type(kind.value_type, names)
        return {"list": inner.get("dtype") or inner.get("struct") or inner}
    if names:
        return {"dtype": {"class_label": {"names": {str(number): name for number, name in enumerate(names)}}}}
    return {"dtype": _DTYPES[kind]} if kind in _DTYPES else {"struct": [_feature(field, []) for field in kind]}


def _page(
    dataset: Dataset, format_name: str, schema: pa.Schema | None, about_columns: Mapping[str, str]
) -> Iterator[str]:
    """The card is published, so it names no input path."""
    yield from (f"# {_code(dataset.name)}", "", "Built with Shardwright. `datasets.load_dataset` opens this folder.")
    yield from ("", "| Split | Samples | Shards |", "|---|---:|---:|")
    for name, split in dataset.splits.items():
        yield f"| {_code(name)} | {split.samples:,} | {len(split.shards[format_name]):,} |"
    if about_columns:
        yield from ("", "## Columns", "")
        yield from (f"- {_code(name)}: {about}" for name, about in about_columns.items())
    if dataset.classes and not dataset.bare_labels:
        yield from ("", "## Classes", "")
        yield from (f"- {number}: {_code(name)}" for number, name in list(dataset.classes.items())[:_CLASSES_SHOWN])
        if (more := len(dataset.classes) - _CLASSES_SHOWN) > 0:
            yield f"- and {more:,} more"
        if schema and not label_names(dataset.classes, schema):
            yield from ("", "The ids run too high for a `ClassLabel` that the Hub takes, so labels are plain integers.")


def _code(text: str) -> str:
    """A Markdown code span on one line, in which nothing is markup."""
    shown = "".join(letter if letter.isprintable() else " " for letter in text[:_LONGEST_SHOWN])
    fence = "`" * (max(map(len, re.findall("`+", shown)), default=0) + 1)
    return f"{fence} {shown} {fence}" if "`" in shown or not shown else f"{fence}{shown}{fence}"
