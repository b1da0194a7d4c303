"""One sample of a tar, from its members."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from msgspec import Struct

from shardwright.formats.images.check import IMAGE_EXTENSIONS, record_check
from shardwright.formats.inputs.archives.fields import (
    FieldChoice,
    attach,
    listed,
    names_geometry,
    names_mask,
    place_fields,
    take_identity,
)
from shardwright.formats.inputs.base import InputFile, ReadOptions
from shardwright.formats.json.values import parse_json
from shardwright.formats.members import describe_members
from shardwright.formats.sample import REPEAT_SUFFIX, Reason, SampleRow, reject
from shardwright.formats.text import decode_text
from shardwright.storage.errors import DataError

_ANNOTATIONS = ("cls", "txt", "json")


class SampleMember(Struct, gc=False):
    """A member, by its field name in lower case, and where its bytes can be read again."""

    field: str
    url: str
    offset: int
    data: bytes


@lru_cache(maxsize=1024)
def is_image(field: str) -> bool:
    return field[field.rfind(".") + 1 :] in IMAGE_EXTENSIONS


def picture_name(field: str) -> str:
    """seg for seg.png. A bare png is its own name."""
    return field.rpartition(".")[0] or field


def dropped_members(options: ReadOptions) -> set[str]:
    return {name.lower().lstrip(".") for name in options.drop_fields}


def image_fields(fields: Sequence[str], options: ReadOptions) -> list[str]:
    """The fields that could be the sample's image. Masks and named views give way to a plain image."""
    if options.image_field:
        wanted = options.image_field.lower().lstrip(".")
        return [field for field in fields if field == wanted]
    images = [field for field in fields if is_image(field) and options.mask_field not in (field, picture_name(field))]
    if len(images) > 1:
        views = [field for field in images if not names_geometry(field) and not names_mask(field)]
        return [field for field in images if "." not in field] or views or images
    return images


def new_sample(file: InputFile, key: str) -> SampleRow:
    return SampleRow(f"{file.name}/{key.removesuffix(REPEAT_SUFFIX)}", file.url, f"member {key}")


def sample_of(file: InputFile, key: str, members: Sequence[SampleMember], choice: FieldChoice) -> SampleRow:
    sample = new_sample(file, key)
    by_field = {item.field: item for item in members}
    images = image_fields(list(by_field), choice.options)
    if not images:
        reject(sample, Reason.NO_IMAGE, f"it has no image; its members are: {listed(by_field)}")
    elif len(images) > 1:
        reject(sample, Reason.BAD_RECORD, f"it has several images ({listed(images)}); choose one with --image-field")
    else:
        image = by_field.pop(images[0])
        sample.path, sample.offset, sample.length = image.url, image.offset, len(image.data)
        record_check(sample, image.data)
        if "." in image.field and not choice.options.image_field:
            by_field = _without_infix(by_field, image.field)

    try:
        fields = take_annotations(by_field, choice.options)
    except DataError as error:
        return reject(sample, Reason.BAD_RECORD, str(error).partition("\n")[0])
    if choice.around.is_build:
        take_identity(sample, key, fields)
    if by_field:
        take_members(sample, by_field, members, choice)
    place_fields(sample, fields, choice)
    return sample


def take_members(
    sample: SampleRow, by_field: dict[str, SampleMember], members: Sequence[SampleMember], choice: FieldChoice
) -> None:
    """by_field: those of the members that are neither the image nor read. They become pictures, or pass through."""
    for field in [field for field in by_field if is_image(field)]:
        item, name = by_field[field], picture_name(field)
        # A bare extension is no name, and two formats of one picture cannot share theirs. Those pass through.
        is_named = name != field and sum(picture_name(item.field) == name for item in members) == 1
        if is_named or choice.mask in (name, field):
            attach(sample, name, (item.url, item.offset), len(item.data), is_the_mask=choice.mask in (name, field))
            del by_field[field]
    if by_field:
        others = [(field, item.url, item.offset, item.data) for field, item in by_field.items()]
        sample.members, sample.members_hash = describe_members(others)
        sample.pixel_fields = sorted(field for field in by_field if is_image(field) or names_geometry(field)) or None


def take_annotations(by_field: dict[str, SampleMember], options: ReadOptions) -> dict[str, Any]:
    """Remove the members that are read rather than passed through, and give their values. Raises DataError."""
    fields: dict[str, Any] = {}
    if (item := by_field.pop("json", None)) and item.data.strip():
        value = parse_json(item.data, "its .json", "read as JSON")
        fields = value if isinstance(value, dict) else {"json": value}
    for name in (*_ANNOTATIONS, options.label, options.target, options.caption_field):
        if name and (item := by_field.pop(name.lower(), None)):
            text = decode_text(item.data, f"its .{name}")
            if name in fields and str(fields[name]).strip() != text.strip():
                fields[f"json_{name}"] = fields[name]
            fields[name] = _label_in(text) if name in ("cls", options.label, options.target) else text
    return fields


def _label_in(text: str) -> int | str:
    """As in WebDataset, 007 is the number 7."""
    text = text.strip()
    return int(text) if len(text) < 19 and text.isascii() and text.isdigit() else text


def _without_infix(by_field: dict[str, SampleMember], image_field: str) -> dict[str, SampleMember]:
    """Beside b.v2.jpg, b.v2.cls is the label: the dot was part of the name."""
    infix = image_field[: image_field.rfind(".") + 1]
    plain = {infix + name: name for name in _ANNOTATIONS if name not in by_field}
    return {plain.get(field, field): item for field, item in by_field.items()}
