"""A plan for reading an input, also one that a build would refuse, and the part of it that gives a quick answer."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from shardwright.formats.containers.tar import tar_content
from shardwright.formats.containers.ustar import BLOCK
from shardwright.formats.inputs.base import Chunk, ReadOptions, ReadPlan
from shardwright.formats.inputs.discovery import discover
from shardwright.formats.inputs.errors import ImagesNotFound, UnclearLabel
from shardwright.formats.inputs.labels import NO_LABEL
from shardwright.formats.inputs.tar.names import clean_name, key_and_field
from shardwright.formats.inputs.tar.scan import TarFile
from shardwright.formats.inputs.tar.survey import members_of
from shardwright.formats.scratch_file import ScratchFile
from shardwright.storage import store_for
from shardwright.storage.errors import UsageError

_MOST_STAND_INS = 16
TAR_START_BYTES = 16 << 20


class Planned(NamedTuple):
    plan: ReadPlan
    #: The errors that were worked around.
    problems: list[str]
    has_images: bool


def plan_anyway(locations: Sequence[str], options: ReadOptions, stand_ins: Path) -> Planned:
    """Where the label is not clear, none is read. Where no image is found, an empty file in stand_ins replaces one.

    The readers settle how paths resolve by finding one image, and they refuse to go on without.
    """
    problems: list[UsageError] = []
    has_images = True
    for _ in range(_MOST_STAND_INS):
        try:
            plan = discover(locations, options)
            with ScratchFile(str(stand_ins.parent)) as scratch:
                plan.settle_here(scratch)
        except UsageError as error:
            places = map(Path, error.looked_for) if isinstance(error, ImagesNotFound) else ()
            if stand_in := next((place for place in places if _is_inside(place, stand_ins)), None):
                stand_in.parent.mkdir(parents=True, exist_ok=True)
                stand_in.touch()
                continue
            if isinstance(error, UnclearLabel) and options.label is None:
                options = replace(options, label=NO_LABEL)
            elif isinstance(error, ImagesNotFound) and has_images:
                stand_ins.mkdir()
                options, has_images = replace(options, images=str(stand_ins)), False
            else:
                raise error if has_images or not isinstance(error, ImagesNotFound) else problems[0] from None
            problems.append(error)
        else:
            plan.notes = [note for note in plan.notes if str(stand_ins) not in note]
            return Planned(plan, list(map(str, problems)), has_images)
    raise problems[0]


def _is_inside(place: Path, folder: Path) -> bool:
    return folder in place.parents and ".." not in place.relative_to(folder).parts


def spread_order(chunks: Sequence[Chunk]) -> Iterator[Chunk]:
    """Every chunk, the first one first, in an order whose every prefix is spread evenly over the input."""
    step = 1 << len(chunks).bit_length()
    yield from chunks[:1]
    while step > 1:
        yield from chunks[step // 2 :: step]
        step //= 2


def start_of_tar(tar: TarFile, copy: Path) -> tuple[TarFile, int | None] | None:
    """A large tar's first samples as a tar of their own, and their bytes in the original unless it is compressed.

    Its reader would go through all of a tar before it gave a row, as a sample's members may lie anywhere.
    """
    if tar.size <= 2 * TAR_START_BYTES:
        return None
    end, last_key = 0, None
    for member, packed in members_of(tar.file):
        key, _ = key_and_field(clean_name(member.name), tar.plain_files)
        if end >= TAR_START_BYTES and key != last_key:
            with store_for(tar.file.url).open(tar.file.url) as stream:
                copy.write_bytes(tar_content(stream, tar.file.url, tar.size)[0].read(end) + bytes(2 * BLOCK))
            file = replace(tar.file, url=str(copy), size=end + 2 * BLOCK)
            return replace(tar, file=file, label_unseen=False), None if packed else end
        end, last_key = -(-(member.offset + len(member.data)) // BLOCK) * BLOCK, key
    return None
