from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.pvalue import AsList, AsSingleton, PCollection

from shardwright.formats.inputs.base import ReadPlan
from shardwright.storage.errors import DataError
from shardwright.transforms.failures import marked_errors
from shardwright.transforms.ledgers import with_ledger
from shardwright.transforms.map_work import ManyCollections, MapGroups, MapWork, executor_of
from shardwright.transforms.read_samples import ReadSamples
from shardwright.transforms.shape_classes import CapClasses, PlanClasses
from shardwright.transforms.steps.batch import Batch, bucket_count, bucket_rows
from shardwright.transforms.steps.history import previous
from shardwright.transforms.steps.history.previous import History
from shardwright.transforms.steps.identities import resolving
from shardwright.transforms.steps.settings import Settings
from shardwright.transforms.steps.shaping.settling import settle_shaping


class ResolvedSamples(NamedTuple):
    #: By bucket. Rows whose input images may be the same share one.
    rows: "PCollection[tuple[int, Batch]]"
    #: One element: the number of buckets.
    buckets: "PCollection[int]"
    history: History
    #: The entries of the earlier builds, if there are any.
    ledger: "PCollection[Batch] | None" = None


class ResolveIdentities(ManyCollections):
    """Make one sample of the rows that describe one image, and give it a `uid` and its split in an earlier build.

    The class map and the cap on each class are applied here.
    Settings that are left open are carried over from earlier builds, and the later transforms get them from here.
    """

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._settings = settings

    def expand(self, rows: "PCollection[Batch]") -> ResolvedSamples:
        history = previous.find_history(self._settings, _inputs_of(rows))
        shaping = settle_shaping(history.series)
        history = replace(history, series=shaping.series)
        workers = executor_of(rows.pipeline).workers
        sizes = AsList(rows | "Sizes" >> beam.Map(_size))
        count = rows.pipeline | beam.Impulse() | beam.FlatMap(_count_buckets, sizes, history.entries, workers)
        buckets = AsSingleton(count)
        named = rows | beam.ParDo(_Bundle(), buckets) | "ByIdentity" >> MapWork(resolving.scatter_by_identity, buckets)
        named = with_ledger(named, history.ledger, "identity_hash", buckets)
        resolve = partial(resolving.resolve_identities, settings=history.series.settings)
        sides = [buckets]
        if shaping.class_map:
            sides.append(AsSingleton(rows | PlanClasses(shaping, str(self._settings.class_map), buckets)))
        if history.ledger:
            resolved, ledger = named | "Resolve" >> MapGroups(resolve, *sides).with_tagged()
        else:
            resolved, ledger = named | "Resolve" >> MapGroups(resolve, *sides), None
        if self._settings.max_per_class:
            resolved = resolved | CapClasses(shaping, buckets)
        return ResolvedSamples(resolved, count, history, ledger)


def _inputs_of(rows: PCollection) -> list[ReadPlan]:
    """What the ReadSamples upstream read, whatever transforms of the user's stand between."""
    plans, seen, waiting = [], set(), [rows.producer]
    while waiting:
        applied = waiting.pop()
        if applied is None or applied in seen:
            continue
        seen.add(applied)
        if isinstance(applied.transform, ReadSamples):
            plans.append(applied.transform.plan)
        waiting += [applied.parent, *(getattr(value, "producer", None) for value in applied.inputs)]
    return plans


def _size(batch: Batch) -> int:
    return batch.weight


def _count_buckets(_: bytes, sizes: list[int], remembered: int, workers: int) -> Iterator[int]:
    if not sum(sizes):
        with marked_errors():
            raise DataError("There are no samples to write: the input lists nothing.")
    yield bucket_count(max(sum(sizes), remembered), workers)


class _Bundle(beam.DoFn):
    """Gather small batches, since each would otherwise be cut into a piece for every bucket."""

    def start_bundle(self) -> None:
        self._batches: list[Batch] = []
        self._rows = 0

    def process(self, batch: Batch, buckets: int) -> Iterator[Any]:
        self._batches.append(batch)
        self._rows += batch.weight
        if self._rows >= bucket_rows(buckets):
            yield self._batches
            self.start_bundle()

    def finish_bundle(self) -> Iterator[Any]:
        if self._batches:
            yield beam.window.GlobalWindows.windowed_value(self._batches)
