from functools import partial
from typing import NamedTuple

import apache_beam as beam
from apache_beam.pvalue import AsSingleton, PCollection

from shardwright.transforms.find_copies import FindCopies, MatchedSamples
from shardwright.transforms.find_near_duplicates import FindNearDuplicates, SearchedSamples
from shardwright.transforms.ledgers import WithHistory, with_ledger
from shardwright.transforms.map_work import MapGroups, MapWork, SumAndPlan
from shardwright.transforms.resolve_identities import ResolveIdentities
from shardwright.transforms.steps.batch import Batch
from shardwright.transforms.steps.history.indexes import IndexJob
from shardwright.transforms.steps.settings import Settings, parse_shares
from shardwright.transforms.steps.split import assignment, groups, strata
from shardwright.transforms.steps.split.classes import Census, take_census


class SplitSamples(NamedTuple):
    rows: "PCollection[Batch]"
    #: One element each.
    census: "PCollection[Census]"
    buckets: "PCollection[int]"


class AssignSplits(WithHistory):
    """Number the classes, and give every sample its `split` and class ids.

    Takes what FindNearDuplicates gives. Checked rows or FindCopies' will do too: they go through the rest first.
    is_archive: the input is packed for training already, so by default it is not split again.
    """

    def __init__(self, settings: Settings, *, is_archive: bool = False) -> None:
        super().__init__()
        self._settings, self._is_archive = settings, is_archive

    def expand(self, samples: "MatchedSamples | PCollection[Batch]") -> SplitSamples:
        if not isinstance(samples, MatchedSamples):
            samples = samples | ResolveIdentities(self._settings) | FindCopies(self._settings)
        if not isinstance(samples, SearchedSamples):
            samples = samples | FindNearDuplicates(self._settings)
        rows, tallies, count, history = samples
        series, buckets = history.series_for(self._settings), AsSingleton(count)
        settings = series.settings
        take = partial(take_census, series=series, is_archive=self._is_archive)
        census = tallies | "Census" >> SumAndPlan(take)
        if settings.group_by:
            split = _by_group(rows, history.ledger, AsSingleton(census), buckets)
        elif len(parse_shares(settings.split) or ()) < 2 if settings.split else self._is_archive:
            split = rows | "FixSplits" >> MapWork(strata.fix_splits, AsSingleton(census))
        else:
            split = _by_class(rows, AsSingleton(census), buckets)
        return SplitSamples(split, census, count)


def _by_class(samples: PCollection, census: AsSingleton, buckets: AsSingleton) -> PCollection:
    """Which kind of labels there are is known only at run time. With one label each, Balance gets nothing."""
    cells, counts = samples | "ByCell" >> MapWork(strata.scatter_into_cells, census, buckets).with_tagged()
    quotas = AsSingleton(counts | "Quotas" >> SumAndPlan(assignment.plan_quotas, census))
    filled, pools = cells | "FillQuotas" >> MapGroups(assignment.assign_splits, census, quotas).with_tagged()
    balanced = pools | "Balance" >> MapGroups(assignment.balance_rows, census, quotas)
    return (filled, balanced) | "AllSplit" >> beam.Flatten()


def _by_group(samples: PCollection, jobs: list[IndexJob], census: AsSingleton, buckets: AsSingleton) -> PCollection:
    waiting, summaries = samples | "SummariseGroups" >> MapWork(groups.summarise_groups, census, buckets).with_tagged()
    summaries = with_ledger(summaries, jobs, "group_hash", buckets)
    pooled, counts = summaries | "PoolGroups" >> MapGroups(groups.pool_groups, census, buckets).with_tagged()
    totals = AsSingleton(counts | "Totals" >> SumAndPlan(groups.plan_group_totals, census))
    placed, pools = pooled | "PlaceGroups" >> MapGroups(groups.place_groups, census, totals).with_tagged()
    balanced = pools | "Balance" >> MapGroups(groups.balance_pooled_groups, census, totals)
    verdicts = (waiting, placed, balanced) | "WithVerdicts" >> beam.Flatten()
    return verdicts | "ApplyVerdicts" >> MapGroups(groups.apply_verdicts, census)
