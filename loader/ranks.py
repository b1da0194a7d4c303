"""Which samples a rank gets, so that all ranks cover everything and have one length."""

import math
import sys
from typing import Any, NamedTuple

from xxhash import xxh3_64_intdigest

from shardwright.storage.errors import UsageError


class Rank(NamedTuple):
    number: int
    world_size: int
    #: Whether both came from torch.distributed, so that the other ranks can be reached through it.
    is_from_torch: bool = False


def running_torch() -> Any:
    """torch.distributed if the program has initialised it. A program that has not imported it cannot have."""
    distributed = sys.modules.get("torch.distributed")
    return distributed if distributed and distributed.is_available() and distributed.is_initialized() else None


def find_rank(rank: int | None, world_size: int | None) -> Rank:
    if rank is None and world_size is None:
        torch = running_torch()
        return Rank(torch.get_rank(), torch.get_world_size(), True) if torch else Rank(0, 1)
    if world_size == 1 and rank is None:
        return Rank(0, 1)
    if rank is None or world_size is None or not 0 <= rank < world_size:
        raise UsageError(f"rank={rank}, world_size={world_size}: give both, with 0 <= rank < world_size, or neither.")
    return Rank(rank, world_size)


class Padding:
    """Maps any position to one below the count: itself or, past it, a seeded choice that repeats all equally often."""

    def __init__(self, count: int, *seed: object) -> None:
        self._count = count
        self._step, self._start = divmod(xxh3_64_intdigest(" ".join(map(str, seed)).encode()), 1 << 32)
        # A walk in steps that share no factor with the count visits everything, and needs no table.
        while math.gcd(self._step, count) != 1:
            self._step += 1

    def __call__(self, position: int) -> int:
        return position if position < self._count else (self._start + self._step * position) % self._count


def share_of(samples: int, rank: Rank, seed: int, *, is_shuffled: bool) -> tuple[range, list[int]]:
    """A rank's positions in a split, and the one that it repeats if it is shorter than others.

    Of a shuffled split it takes one range, which lies in few files. Without a shuffle that could be one class.
    """
    number, world_size, _ = rank
    if is_shuffled:
        # Rounded up, as the cuts between shards are, so that ranks get whole shards where the numbers allow.
        own = range(-(-number * samples // world_size), -(-(number + 1) * samples // world_size))
    else:
        own = range(number, samples, world_size)
    if len(own) * world_size >= samples:
        return own, []
    choices = own or range(samples)
    return own, [choices[Padding(len(choices), seed, number)(len(choices))]]
