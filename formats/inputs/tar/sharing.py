"""Letting several workers read one large plain tar.

Nothing marks a tar's headers: a member may itself be a tar. So each worker only guesses at the first header of its
range, and surveys from there. A survey counts if it starts where the one before it ended. Otherwise it is done again
from that place.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from shardwright.formats.containers.tar import find_header, starts_like_tar
from shardwright.formats.containers.ustar import BLOCK
from shardwright.formats.inputs.base import ReadPlan
from shardwright.formats.inputs.tar.scan import TarFile
from shardwright.formats.inputs.tar.survey import TarSurvey
from shardwright.formats.scratch_file import ScratchFile
from shardwright.storage import store_for
from shardwright.storage.errors import DataError

_SMALLEST_SHARED = 32 << 20
_FEWEST_RANGES, _LARGEST_RANGE = 8, 128 << 20
# The jobs are part of the graph, whose size Dataflow limits.
_MOST_JOBS = 1000


class _Guess(NamedTuple):
    """A survey from what may be the start of a sample."""

    range_start: int
    #: Where the samples of this range and of the next seem to start.
    start: int
    limit: int
    survey: TarSurvey | None


class ShareableTar(TarFile):
    def shared(self, total: int) -> "_SharedTar | None":
        """total: the size of all of the input."""
        if self.label_unseen or self.size < _SMALLEST_SHARED:
            return None
        step = max(min(self.size // _FEWEST_RANGES, _LARGEST_RANGE), total // _MOST_JOBS, 1)
        is_plain = starts_like_tar(store_for(self.file.url).read(self.file.url, 0, BLOCK))
        return _SharedTar(self, step + -step % BLOCK) if is_plain else None


@dataclass(frozen=True)
class _SharedTar:
    tar: TarFile
    step: int

    @property
    def size(self) -> int:
        return self.tar.size

    @property
    def jobs(self) -> list[Callable[[ScratchFile], _Guess]]:
        return [partial(self._guess, start) for start in range(0, self.size, self.step)]

    def _guess(self, range_start: int, scratch: ScratchFile) -> _Guess:
        start, limit = (_sample_after(self.tar, offset, self.step) for offset in (range_start, range_start + self.step))
        with suppress(DataError):  # If it is the tar's fault and not the guess's, conclude meets it again.
            return _Guess(range_start, start, limit, self.tar.survey(start, limit))
        return _Guess(range_start, start, limit, None)

    def conclude(self, results: Iterable[_Guess]) -> ReadPlan:
        """The tar cut between samples, or whole if any sample needs members from elsewhere in it."""
        surveys = list(_confirmed(self.tar, sorted(results)))
        whole = TarSurvey.joined(surveys)
        if whole.scattered or whole.has_shared_stems:
            return ReadPlan([self.tar])
        cuts = [0, *(survey.end or self.size for survey in surveys)]
        return ReadPlan([replace(self.tar, byte_range=byte_range, whole=whole) for byte_range in pairwise(cuts)])


def _sample_after(tar: TarFile, offset: int, step: int) -> int:
    """Where a sample seems to start, soon after the offset. The offset itself if none does."""
    if 0 < offset < tar.file.size:
        with store_for(tar.file.url).open(tar.file.url, offset) as stream:
            header = find_header(stream, step)
        with suppress(DataError):
            if header is not None:
                # The first member may have lost the header with its long name, so its key does not count.
                members = tar.members(offset + header)
                next(members, None)
                return TarSurvey.of(members, tar.plain_files, limit=1).end or tar.file.size
    return offset


def _confirmed(tar: TarFile, guesses: list[_Guess]) -> Iterator[TarSurvey]:
    position = 0
    for guess in guesses:
        if position < guess.limit:
            yield (survey := (guess.start == position and guess.survey) or tar.survey(position, guess.limit))
            if survey.end is None:
                return
            position = survey.end
