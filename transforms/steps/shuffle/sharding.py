"""The arithmetic of even shards. A part is what one worker writes: a whole shard, or a piece of a huge one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardwright.formats.dataset.description import Contents
from shardwright.formats.outputs import output_format, output_formats
from shardwright.formats.sample import Numbers
from shardwright.formats.split_names import TRAIN
from shardwright.storage.errors import DataError
from shardwright.transforms.steps.rows.columns import Mask
from shardwright.transforms.steps.rows.tally import Tally
from shardwright.transforms.steps.rows.topics import Topic
from shardwright.transforms.steps.settings import Settings

#: Rejects are ordered and written like a split, under a name that no split can have.
REJECTS = ""
DEFAULT_SHARD_BYTES = 256_000_000
MOST_PART_SAMPLES = 250_000
MOST_PART_BYTES = 2_000_000_000
_MOST_PART_TEXT_BYTES = 64_000_000
# If every format has one file a split, the parts do not change its bytes, so they can be
# small enough to keep all workers busy.
_HIDDEN_PART_BYTES = 96_000_000


class Load(NamedTuple):
    """What a split has to hold."""

    samples: int
    image_bytes: int = 0
    #: Of the captions and fields, which a writer holds in memory for all of its part.
    text_bytes: int = 0
    #: About what its files will take in the format that needs the most.
    file_bytes: int = 0


class Placement(NamedTuple):
    """Where a part lies in one format's files."""

    file: int
    files: int
    #: The number in the split of the file's first sample, and how many it holds.
    first: int
    samples: int
    starts_file: bool
    ends_file: bool


@dataclass(frozen=True)
class Sharding:
    #: Without repeats.
    samples: int
    shards: int
    parts_per_shard: int = 1
    #: The shorter shards repeat their last sample, to be as long as the others.
    padded: bool = False
    #: The formats in which the whole split is one file.
    joined_formats: tuple[str, ...] = ()

    @property
    def parts(self) -> int:
        return self.shards * self.parts_per_shard

    @property
    def repeats(self) -> int:
        return -self.samples % self.shards if self.padded else 0

    def locate(self, ranks: Numbers) -> tuple[Numbers, Numbers, Mask]:
        """For samples by their rank in the split: part, number counting repeats, and whether it is repeated."""
        shards = _which(ranks, self.samples, self.shards)
        starts = _start(shards, self.samples, self.shards)
        sizes = _start(shards + 1, self.samples, self.shards) - starts
        parts = shards * self.parts_per_shard + _which(ranks - starts, sizes, self.parts_per_shard)
        is_repeated = (ranks - starts == sizes - 1) & (self._first(shards + 1) - self._first(shards) > sizes)
        return parts, self._first(shards) + ranks - starts, is_repeated

    def placement(self, part: int, format_name: str) -> Placement:
        if format_name in self.joined_formats:
            return Placement(0, 1, 0, self.samples + self.repeats, part == 0, part == self.parts - 1)
        shard, within = divmod(part, self.parts_per_shard)
        first, end = int(self._first(shard)), int(self._first(shard + 1))
        return Placement(shard, self.shards, first, end - first, within == 0, within == self.parts_per_shard - 1)

    def _first(self, shard: Any) -> Any:
        return _start(shard, self.samples + self.repeats, self.shards)


def _start(piece: Any, total: Any, pieces: int) -> Any:
    """Where a piece starts when the total is cut into pieces that differ by at most one."""
    return (piece * total + pieces - 1) // pieces


def _which(place: Any, total: Any, pieces: int) -> Any:
    return place * pieces // total


def loads_of(tally: Tally, samples: Mapping[str, int], contents: Contents, settings: Settings) -> dict[str, Load]:
    topics = Topic.IMAGE_BYTES, Topic.FIELD_BYTES, Topic.CAPTION_BYTES, Topic.OTHER_BYTES
    sums, loads = list(map(tally.by_name, topics)), {}
    for split, count in samples.items():
        images, fields, captions, others = (by_split.get(split, 0) for by_split in sums)
        overhead = max(output.overhead(contents, count, captions) for output in output_formats(settings.formats))
        loads[split] = Load(count, images, fields + captions, images + fields + captions + others + overhead)
    return loads


def _wanted_shards(load: Load, settings: Settings) -> int:
    if settings.shard_size:
        return _ceil(load.samples, settings.shard_size)
    if settings.shard_bytes:
        return _ceil(load.image_bytes, settings.shard_bytes)
    return settings.shards or _ceil(load.file_bytes, DEFAULT_SHARD_BYTES)


def shard_samples(load: Load, settings: Settings) -> int:
    """How many samples a shard of the whole split would hold."""
    return settings.shard_size or _ceil(load.samples, _wanted_shards(load, settings))


def plan_sharding(split: str, load: Load, settings: Settings) -> Sharding:
    samples, image_bytes, text_bytes, _ = load
    if split == REJECTS:
        return Sharding(samples, 1, _ceil(samples, MOST_PART_SAMPLES))
    readers = settings.world_size if split == TRAIN else None
    sized = settings.shards or settings.shard_size or settings.shard_bytes or readers
    joined = () if sized else tuple(name for name in settings.formats if output_format(name).one_file_a_split)
    if joined == settings.formats:
        wanted = max(_ceil(image_bytes, _HIDDEN_PART_BYTES), _ceil(samples, MOST_PART_SAMPLES // 4))
    else:
        wanted = _wanted_shards(load, settings)
    shards = max(min(wanted, samples), 1)
    if readers:
        if samples < readers:
            raise DataError(f"--world-size {readers} needs as many samples in train, which has {samples}.")
        shards = min(_ceil(shards, readers), samples // readers) * readers
    parts = max(
        # With tiny images train may be one shard, which would leave all workers but one idle.
        _ceil(samples, MOST_PART_SAMPLES // 4 if shards == 1 and split == TRAIN else shards * MOST_PART_SAMPLES),
        _ceil(image_bytes, shards * MOST_PART_BYTES),
        _ceil(text_bytes, shards * _MOST_PART_TEXT_BYTES),
    )
    if not all(output_format(name).is_joinable for name in settings.formats):
        parts = 1
    return Sharding(samples, shards, min(parts, samples // shards), bool(readers), joined)


def _ceil(amount: int, unit: int) -> int:
    return -(-amount // unit)
