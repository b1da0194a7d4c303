"""Numbers reduced to the few bars that a chart has room for."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from shardwright.formats.dataset.description import Split
from shardwright.formats.spread import spread

_MOST_BARS, _MOST_SHARD_BARS = 12, 48


class Bar(NamedTuple):
    label: str
    amount: int


class Shards(NamedTuple):
    split: str
    format: str
    files: int
    fewest_samples: int
    most_samples: int
    smallest: int
    largest: int
    #: The sizes of all shards or of some from all over, in order.
    sizes: list[int]


def log2_histogram(by_bit_length: Mapping[int, int], name: Callable[[int, int], str]) -> list[Bar]:
    """A histogram on a scale of powers of two. name takes a bar's least value, and the least beyond it."""
    if not by_bit_length:
        return []
    first, last = min(by_bit_length), max(by_bit_length)
    step = (last - first) // _MOST_BARS + 1
    return [
        Bar(
            name(1 << bits >> 1, 1 << (bits + step - 1)), sum(by_bit_length.get(bits + more, 0) for more in range(step))
        )
        for bits in range(first, last + 1, step)
    ]


def whole_numbers(least: int, beyond: int) -> str:
    return f"{least:,}" if beyond == least + 1 else f"{least:,} – {beyond - 1:,}"


def byte_sizes(by_bit_length: Mapping[int, int]) -> list[Bar]:
    return log2_histogram(by_bit_length, lambda least, beyond: f"{_binary_size(least)} – {_binary_size(beyond)}")


def _binary_size(size: int) -> str:
    unit = min(max(size.bit_length() - 1, 0) // 10, 3)
    return f"{size >> 10 * unit} {('B', 'KiB', 'MiB', 'GiB')[unit]}"


def shorter_sides(sizes: Iterable[tuple[int, int]]) -> list[Bar]:
    return log2_histogram(Counter(min(size).bit_length() for size in sizes), whole_numbers)


def shard_balance(splits: Mapping[str, Split]) -> Iterator[Shards]:
    for name, split in splits.items():
        for format_name, files in split.shards.items():
            samples, sizes = [file.samples for file in files], [file.bytes for file in files]
            shown = [file.bytes for file in spread(files, _MOST_SHARD_BARS)]
            yield Shards(name, format_name, len(files), min(samples), max(samples), min(sizes), max(sizes), shown)
