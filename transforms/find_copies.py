from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.pvalue import AsList, AsSingleton, PCollection

from shardwright.transforms.ledgers import WithHistory, read_ledger
from shardwright.transforms.map_work import MapGroups, MapSpread, MapWork
from shardwright.transforms.resolve_identities import ResolvedSamples
from shardwright.transforms.steps.batch import Batch
from shardwright.transforms.steps.copies.finding import find_copies
from shardwright.transforms.steps.history import previous, recognising
from shardwright.transforms.steps.history.previous import History
from shardwright.transforms.steps.settings import Settings


class MatchedSamples(NamedTuple):
    #: One batch for each bucket. It holds each of its sets of copies whole.
    rows: "PCollection[tuple[int, Batch]]"
    #: Tallies of the classes and fields, from which AssignSplits takes its census.
    tallies: "PCollection[tuple[int, Batch]]"
    #: One element: the number of buckets.
    buckets: "PCollection[int]"
    history: History


class FindCopies(WithHistory):
    """Give byte-identical images one `copy_set`, and with dedup keep one of them. Gives each sample its `group`.

    An image that an earlier build had is recognised here under any name.
    """

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._settings = settings

    def expand(self, samples: ResolvedSamples) -> MatchedSamples:
        _, count, history, _ = samples
        buckets = AsSingleton(count)
        find = MapGroups(partial(find_copies, series=history.series_for(self._settings)), buckets).with_tagged()
        rows, tallies = _recall(samples, buckets) | "Compare" >> find
        return MatchedSamples(rows, tallies, count, history)


def _recall(samples: ResolvedSamples, buckets: AsSingleton) -> PCollection:
    """The rows with the splits of their input images, and beside them what is known by their fingerprints."""
    images, _, history, entries = samples
    sources = []
    if entries is not None:
        step = partial(previous.scatter_images, reencodes=history.series.settings.reencodes)
        ledger, stored = entries | "LedgerByImage" >> MapWork(step, buckets).with_tagged()
        images = (images, ledger) | "WithLedger(images)" >> beam.Flatten()
        sources.append(stored)
    if history.input_groups:
        read = MapSpread(previous.scatter_packed_groups, buckets)
        sources.append(read_ledger(images.pipeline, "groups", history.input_groups, read))
    if not sources:
        return images
    known = sources | "KnownImages" >> beam.Flatten() if len(sources) > 1 else sources[0]
    any_known = AsList(known | "AnyKnown" >> beam.ParDo(_OncePerBundle()))
    recall = partial(previous.recall_by_image, asks_all=bool(history.input_groups))
    images, questions = images | "RecallImages" >> MapGroups(recall, buckets, any_known).with_tagged()
    answers = (questions, known) | "WithKnown" >> beam.Flatten() | "Answer" >> MapGroups(recognising.answer)
    return (images, answers) | "WithAnswers" >> beam.Flatten()


class _OncePerBundle(beam.DoFn):
    """A short side input that is empty only if the collection is."""

    def start_bundle(self) -> None:
        self._is_first = True

    def process(self, _: Any) -> Iterator[bool]:
        if self._is_first:
            self._is_first = False
            yield True
