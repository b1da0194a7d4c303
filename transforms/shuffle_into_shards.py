from functools import partial
from typing import NamedTuple

import apache_beam as beam
from apache_beam.pvalue import AsSingleton, PCollection

from shardwright.transforms.assign_splits import SplitSamples
from shardwright.transforms.keep_shards import KeepShards
from shardwright.transforms.map_work import ManyCollections, MapGroups, MapWork, SumAndPlan
from shardwright.transforms.steps.batch import Batch
from shardwright.transforms.steps.settings import Settings
from shardwright.transforms.steps.shuffle.append.existing import appended_to
from shardwright.transforms.steps.shuffle.ordering import Slot, cut_into_parts, scatter_by_order
from shardwright.transforms.steps.shuffle.planning import Plan, plan_shards


class ShardedSamples(NamedTuple):
    #: Rows by split and part.
    parts: "PCollection[tuple[Slot, Batch]]"
    #: One element.
    plan: "PCollection[Plan]"
    #: Tallies of what each part holds.
    contents: "PCollection[tuple[int, Batch]]"


class ShuffleIntoShards(ManyCollections):
    """Order each split by keyed hash and cut it into even shards. Fails if there are too many rejects.

    With append, the samples of the shards that stay in OUT keep their places.
    """

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._settings = settings

    def expand(self, samples: SplitSamples) -> ShardedSamples:
        rows, census, count = samples
        keeping = []
        if existing := appended_to(self._settings):
            rows, counted, chosen = samples | KeepShards(self._settings, existing)
            keeping.append(AsSingleton(chosen))
        scatter, make_plan, cut = (
            partial(step, settings=self._settings) for step in (scatter_by_order, plan_shards, cut_into_parts)
        )
        ranges, counts = rows | "ByOrder" >> MapWork(scatter, AsSingleton(count), *keeping).with_tagged()
        if existing:
            counts = (counts, counted) | beam.Flatten()
        plan = counts | "Shards" >> SumAndPlan(make_plan, AsSingleton(census), *keeping)
        parts, contents = ranges | "ByPart" >> MapGroups(cut, AsSingleton(plan), AsSingleton(count)).with_tagged()
        return ShardedSamples(parts, plan, contents)
