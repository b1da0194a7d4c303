"""Output files while they are still in OUT/_work. Their names there follow from their content, so that a second
attempt finds them and no other build can take them for its own."""

from functools import reduce
from typing import NamedTuple

from xxhash import xxh3_128_hexdigest

from shardwright.formats.containers import crc
from shardwright.formats.dataset.description import File
from shardwright.storage import Flush, Span, paths, store_for
from shardwright.transforms.steps.settings import WORK_FOLDER, Settings

DRAFTS_FOLDER = "drafts"


class Written(NamedTuple):
    """A piece of an output file: a byte range of a file in the drafts folder."""

    name: str
    offset: int
    length: int
    crc32c: int

    def span(self, settings: Settings) -> Span:
        return draft_url(settings, self.name), self.offset, self.length, 0


class Draft(NamedTuple):
    #: Its final path in OUT.
    path: str
    pieces: list[Written]
    samples: int = 0

    def file(self) -> File:
        checksum = reduce(lambda so_far, one: crc.combine(so_far, one.crc32c, one.length), self.pieces, 0)
        return File(self.path, sum(one.length for one in self.pieces), f"{checksum:08x}", self.samples)


def draft_url(settings: Settings, name: str) -> str:
    return draft_in(settings.out, name)


def draft_in(out: str, name: str) -> str:
    return paths.join(out, WORK_FOLDER, DRAFTS_FOLDER, name)


def write_bytes(settings: Settings, path: str, data: bytes) -> Written:
    name = xxh3_128_hexdigest(path.encode() + b"\0" + data)
    url = draft_url(settings, name)
    store_for(url).put(url, data, flush=Flush.EARLY)
    return Written(name, 0, len(data), crc.value(data))


def draft_bytes(settings: Settings, path: str, data: bytes, samples: int = 0) -> Draft:
    return Draft(path, [write_bytes(settings, path, data)], samples)
