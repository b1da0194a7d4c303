"""`inspect --key`: one sample of a build, read back from its shard."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow.compute as pc
from msgspec import to_builtins

from shardwright.formats.dataset.stored import all_place_columns, members_column, place_columns, read_sample
from shardwright.formats.images.check import IMAGE_EXTENSIONS, BadImage, extension_of, fingerprint_of
from shardwright.formats.images.decoding import stored_size
from shardwright.formats.members import MASK_MEMBER, hash_members
from shardwright.formats.outputs import output_format
from shardwright.formats.outputs.base import Stored
from shardwright.pipelines.index_heads import preview_of
from shardwright.pipelines.indexed import SAMPLE_COLUMNS, Index, IndexedSample
from shardwright.pipelines.inspection.findings import TILE_SIDE, Tile
from shardwright.pipelines.previews import Preview, thumbnail
from shardwright.pipelines.terminal import printable, size_text, table_lines
from shardwright.storage import paths, store_for
from shardwright.storage.errors import DataError, UsageError

_COLUMNS = (*SAMPLE_COLUMNS, "stored_fingerprint", "format", "group", "remarks", "repeat", "box_aspect", "members_hash")
_MOST_KEYS = 5
_OTHER_EXTENSIONS = {"jpeg": "jpg", "jpe": "jpg", "jfif": "jpg", "tif": "tiff"}


@dataclass
class Found:
    sample: IndexedSample
    row: dict[str, Any]
    stored: Stored
    preview: Preview
    #: By format: the shard's URL, and the sample's offset and length in it.
    places: dict[str, tuple[str, int, int]]


def find(location: str, key: str) -> Found:
    index = Index.at(location)
    dataset, row, places = index.dataset, _row_of(index, key), {}
    for name in dataset.formats:
        shard, offset, length = (row[column] for column in place_columns(name))
        places[name] = paths.join(index.folder, dataset.splits[row["split"]].shards[name][shard].path), offset, length
    fullest = max(dataset.formats, key=lambda name: output_format(name).holds_members)
    stored = read_sample(url := places[fullest][0], row, fullest, dataset.contents)
    is_its_image = fingerprint_of(stored.image) == (row["stored_fingerprint"] or row["fingerprint"])
    if not is_its_image or (row.get(members_column(fullest)) and hash_members(stored.members) != row["members_hash"]):
        raise DataError(f"{url} does not hold the sample that the index gives it. Run shardwright verify.")
    return Found(index.sample(row), row, stored, preview_of(row, row["split"], dataset), places)


def _row_of(index: Index, key: str) -> dict[str, Any]:
    """A key is unique. An identity is only looked at if no sample has it for a key."""
    files, named = index.files, []
    wanted = [*_COLUMNS, *(column for name in index.dataset.formats for column in all_place_columns(name))]
    # Text that came from the command line need not be UTF-8, which every key is.
    text = key.encode(errors="replace").decode()
    for file, rows in zip(files, index.read(files, ["key", "identity", "repeat"])):
        if (place := pc.index(rows["key"], text).as_py()) >= 0:
            named = [(file, place, key)]
            break
        places = pc.indices_nonzero(pc.and_not(pc.equal(rows["identity"], text), rows["repeat"].fill_null(False)))
        named += [(file, place, rows["key"][place].as_py()) for place in places[: _MOST_KEYS + 1].to_pylist()]
    if not named:
        raise DataError(f"{index.folder} has no sample with the key or identity {key!r}. rejects.jsonl may list it.")
    if len(named) > 1:
        keys = ", ".join(name for _, _, name in named[:_MOST_KEYS]) + ", ..." * (len(named) > _MOST_KEYS)
        raise UsageError(f"Several samples have the identity {key!r}. Give one of their keys: {keys}")
    file, place, _ = named[0]
    row: dict[str, Any] = next(index.read([file], wanted)).slice(place, 1).to_pylist()[0]
    return row


def save(found: Found, location: str) -> list[str]:
    """The image as it is stored, and its mask beside it. Gives their URLs. No file is replaced."""
    url, extension = paths.normalise(location), extension_of(found.row["format"])
    store = store_for(url)
    if location.endswith("/") or ((entry := store.stat(url)) and entry.is_dir):
        url = paths.join(url, f"{found.sample.key.replace('/', '_')}.{extension}")
    stem, _, given = url.rpartition(".")
    if given.lower() not in {*IMAGE_EXTENSIONS, extension}:
        stem = url
    elif _OTHER_EXTENSIONS.get(given.lower(), given.lower()) != extension:
        raise UsageError(f"--save {location}: the image is saved as it is stored, so end the name in .{extension}.")
    files = {url: found.stored.image}
    files |= {f"{stem}.{name}": data for name, data in found.stored.members if name == MASK_MEMBER}
    if taken := next(filter(store.stat, files), None):
        raise UsageError(f"--save {location}: {taken} exists. Choose another name, or remove it.")
    for target, data in files.items():
        store.put(target, bytes(data), exclusive=True)
    return list(files)


def tile(found: Found) -> Tile:
    try:
        return Tile(found.preview, thumbnail(found.preview, found.stored.image, TILE_SIDE))
    except BadImage as bad:
        return Tile(found.preview, bad.reason.value)


def _facts(found: Found, saved: list[str]) -> dict[str, Any]:
    row, image = found.row, found.stored.image
    try:
        width, height = stored_size(image)
    except BadImage:
        width = height = 0
    return {
        **to_builtins(found.sample),
        "group": row["group"],
        "repeat": bool(row["repeat"]),
        "remarks": row.get("remarks") or [],
        "image": {"format": row["format"], "bytes": len(image), "width": width or None, "height": height or None},
        "members": {name: len(data) for name, data in found.stored.members},
        "shards": {name: dict(zip(("path", "offset", "length"), place)) for name, place in found.places.items()},
        "saved": saved,
    }


def as_json(found: Found, saved: list[str]) -> str:
    return paths.redact(json.dumps(_facts(found, saved)))


def as_text(found: Found, saved: list[str]) -> str:
    rows = [[printable(name), printable(paths.redact(value))] for name, value in _rows(_facts(found, saved))]
    return "\n".join(table_lines(rows, 2))


def _rows(facts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield from ((name, str(facts[name])) for name in ("key", "identity", "group", "target") if facts[name] is not None)
    yield "split", facts["split"] + ", as a repeat for --world-size" * facts["repeat"]
    if facts["boxes"]:
        yield from (("box", f"{label} {edges}") for label, edges in zip(facts["labels"], facts["boxes"]))
    else:
        yield from (("label", label) for label in facts["labels"])
    yield from (("caption", caption) for caption in facts["captions"])
    yield from (("field", f"{name}={json.dumps(value, ensure_ascii=False)}") for name, value in facts["fields"].items())
    image = facts["image"]
    pixels = f"{image['width']} x {image['height']} pixels" if image["width"] else "undecodable"
    yield "image", f"{image['format']}, {pixels}, {size_text(image['bytes'])}"
    yield from (("member", f"{name}, {size_text(size)}") for name, size in facts["members"].items())
    yield from (("remark", remark) for remark in facts["remarks"])
    yield "from", ", ".join(filter(None, [facts["source"], facts["place"]]))
    yield from ((name, f"{place['path']}, byte {place['offset']}") for name, place in facts["shards"].items())
    yield from (("saved", url) for url in facts["saved"])
