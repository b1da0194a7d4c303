from functools import partial
from operator import attrgetter

import apache_beam as beam
from apache_beam.pvalue import AsList, AsSingleton, PCollection

from shardwright.transforms.map_work import MapGroups, MapSpread, MapWork, RunOnce, executor_of
from shardwright.transforms.steps.batch import Batch, bucket_count, bucket_rows
from shardwright.transforms.steps.check.checking import batch_check, check_waiting
from shardwright.transforms.steps.reuse import matching
from shardwright.transforms.steps.reuse.earlier import Reuse, plan_reuse
from shardwright.transforms.steps.settings import Settings


class CheckImages(beam.PTransform):
    """Mark each row whose image is missing or bad as a reject, fit boxes and masks, and re-encode where needed.

    An image that --previous, the build in OUT or an earlier attempt has from the same source is not read.
    """

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._settings = settings

    def expand(self, rows: "PCollection[Batch]") -> "PCollection[Batch]":
        settings, reuse = self._settings, plan_reuse(self._settings)
        if reuse.jobs:
            rows = rows | MatchEarlierChecks(settings, reuse)
        checked, waiting = rows | MapSpread(batch_check(settings, reuse)).with_tagged()
        findings = AsList(waiting | beam.FlatMap(attrgetter("findings")))
        fit = MapSpread(partial(check_waiting, settings=settings, reuse=reuse), findings)
        return (checked, waiting | "FitWaiting" >> fit) | beam.Flatten()


class MatchEarlierChecks(beam.PTransform):
    """Give each row whose source is unchanged the entry that an earlier check left."""

    def __init__(self, settings: Settings, reuse: Reuse) -> None:
        super().__init__()
        self._settings, self._reuse = settings, reuse

    def expand(self, rows: "PCollection[Batch]") -> "PCollection[Batch]":
        settings, entries, workers = self._settings, self._reuse.entries, executor_of(rows.pipeline).workers
        candidates, others = rows | "Versions" >> MapSpread(matching.first_step(settings)).with_tagged()
        plan = RunOnce(partial(matching.plan_routes, entries=entries, workers=workers))
        routes = AsSingleton(candidates | beam.Map(matching.weight_and_sample) | "Routes" >> plan)
        # Each small batch would be cut into a piece for every bucket.
        size = bucket_rows(bucket_count(entries))
        gathered = candidates | beam.BatchElements(size, size, element_size_fn=attrgetter("rows.weight"))
        local, remote = gathered | "Route" >> MapWork(matching.route, routes).with_tagged()
        listed = remote | "List" >> MapGroups(partial(matching.list_versions, settings=settings), routes)
        read = MapSpread(partial(matching.scatter_entries, settings=settings), routes)
        known = rows.pipeline | beam.Create(self._reuse.jobs, reshuffle=False) | "ReadEntries" >> read
        match = MapGroups(partial(matching.match, settings=settings))
        matched = (local, listed, known) | "WithEntries" >> beam.Flatten() | "Match" >> match
        return (matched, others) | "WithOthers" >> beam.Flatten()
