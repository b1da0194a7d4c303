"""A row's `source_version`. Two rows that share it and their identity get the same image and members from the check."""

from collections.abc import Iterator

import numpy as np
import PIL
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from shardwright import storage
from shardwright.formats.members import Attached, attached_pictures
from shardwright.formats.outputs import holds_image, output_formats
from shardwright.formats.outputs.base import values
from shardwright.formats.sample import LabelKind
from shardwright.storage import WHOLE_FILE, Versions
from shardwright.transforms.steps.rows import columns
from shardwright.transforms.steps.rows.hashing import Hashes, digest_of, hash_rows, keyed, mix
from shardwright.transforms.steps.settings import OFF, Settings

#: Raise it with any change to what the check accepts, stores or records.
_RULES = 2


def may_have_geometry(rows: pa.Table) -> columns.Mask:
    has_boxes: columns.Mask = columns.numbers(rows["label_kind"]) == LabelKind.BOXES
    return has_boxes | columns.present(rows["pictures"]) | columns.present(rows["pixel_fields"])


def needs_converting(rows: pa.Table, settings: Settings) -> columns.Mask:
    codes, found = columns.coded(rows["format"])
    return ~np.array([holds_image(settings.formats, name) for name in (*found.to_pylist(), None)])[codes]


def is_remote(urls: pa.Array | pa.ChunkedArray) -> columns.Mask:
    return ~columns.mask(pc.starts_with(urls, "/")) & columns.present(urls)


def worth_reusing(rows: pa.Table, settings: Settings) -> columns.Mask:
    """The unchecked rows with work left to save. The reader of a local archive has usually done it all already."""
    live, is_loose = columns.live(rows), ~columns.present(rows["fingerprint"])
    if "origin_fingerprint" in rows.column_names:
        # ReadDataset has re-encoded these, so their index rows describe another image than the one that is checked.
        live = live & ~columns.present(rows["origin_fingerprint"])
    if settings.decodes or is_loose.all():
        return live
    return live & (is_loose | may_have_geometry(rows) | is_remote(rows["path"]) | needs_converting(rows, settings))


def source_files(rows: pa.Table) -> Iterator[str]:
    """The loose files that unchecked rows name."""
    yield from rows["path"].filter(~columns.present(rows["fingerprint"])).drop_null().to_numpy().tolist()
    for pictures in pc.unique(rows["pictures"]).drop_null().to_pylist():
        yield from (picture.url for picture in attached_pictures(pictures) if picture.offset == WHOLE_FILE)


def first_versions(rows: pa.Table, settings: Settings) -> Versions:
    """Local files' versions, for the first build of a series. The quick check skips them for small files."""
    if not settings.append and settings.previous in (None, OFF):
        return {}
    return storage.current_versions(url for url in source_files(rows) if not storage.paths.is_remote(url))


def source_versions(rows: pa.Table, versions: Versions, settings: Settings) -> pa.Array:
    """The source_version of unchecked rows. An image that its reader has hashed is identified by its bytes."""
    is_hashed = columns.present(rows["fingerprint"])
    images = hash_rows([rows["fingerprint"]])
    if versions and not is_hashed.all():
        files = np.array([versions.get(url, 0) for url in rows["path"].to_numpy().tolist()], np.uint64)
        images = np.where(is_hashed, images, files * (columns.numbers(rows["offset"]) == WHOLE_FILE))
    is_known = images != 0
    if not columns.is_empty(rows["pictures"]):
        pictures = _picture_versions(rows, versions)
        is_known &= pictures != 0
        # One hash covers the members that pictures become and those that pass through.
        with_pictures = mix(mix(images + pictures) + columns.numbers(rows["members_hash"]))
        images = np.where(columns.present(rows["pictures"]), with_pictures, images)
    return pa.array(keyed(images, _image_settings(settings), _RULES), mask=~is_known)


def _picture_versions(rows: pa.Table, versions: Versions) -> Hashes:
    """0 where one is unknown. Those that are part of a file are read, and known by their bytes."""
    listed = {pictures: attached_pictures(pictures) for pictures in values(rows, "pictures")}
    inner = [picture for some in listed.values() for picture in some if picture.offset != WHOLE_FILE]
    stored = storage.read_spans([(picture.url, picture.offset, picture.length, 0) for picture in inner])
    hashes = {picture: data and xxh3_64_intdigest(data) for picture, data in zip(inner, stored)}

    def version_of(pictures: list[Attached]) -> int:
        found = [(one.name, one.is_mask, hashes.get(one) or versions.get(one.url)) for one in pictures]
        return xxh3_64_intdigest(repr(found).encode()) if all(version for *_, version in found) else 0

    by_pictures = {pictures: version_of(some) for pictures, some in listed.items()}
    return np.array([by_pictures[pictures] for pictures in values(rows, "pictures")], np.uint64)


def _image_settings(settings: Settings) -> str:
    held = {output.image_formats for output in output_formats(settings.formats)} - {None}
    asked = settings.check, settings.resize, settings.image_format, settings.quality, bool(settings.near_duplicates)
    # Another Pillow may encode other bytes, or take other files.
    return digest_of(asked, sorted(map(str, held)), PIL.__version__)
