from functools import partial

import apache_beam as beam
from apache_beam.pvalue import AsSingleton, PCollection

from shardwright.formats.dataset.description import Dataset
from shardwright.transforms.assign_splits import SplitSamples
from shardwright.transforms.ledgers import read_ledger
from shardwright.transforms.map_work import ManyCollections, MapGroups, MapSpread, MapWork, SumAndPlan
from shardwright.transforms.steps.history.indexes import Build, index_jobs
from shardwright.transforms.steps.out.commit import survey
from shardwright.transforms.steps.settings import Settings
from shardwright.transforms.steps.shuffle.append import matching
from shardwright.transforms.steps.shuffle.append.keeping import choose_shards


class KeepShards(ManyCollections):
    """For --append: compare the samples with the dataset in OUT, and choose the shards of it that stay."""

    def __init__(self, settings: Settings, existing: Dataset) -> None:
        super().__init__()
        self._settings, self._standing = settings, existing

    def expand(self, samples: SplitSamples) -> tuple[PCollection, PCollection, PCollection]:
        """Gives the rows, the tallies of count_samples, and the Keeping."""
        rows, census, count = samples
        settings, existing, buckets = self._settings, self._standing, AsSingleton(count)
        jobs = index_jobs([Build(settings.out, existing)], settings.scratch)
        entries = read_ledger(rows.pipeline, "index", jobs, MapSpread(matching.scatter_index, buckets))
        both = (rows | "ByUid" >> MapWork(matching.scatter_by_uid, buckets), entries) | beam.Flatten()
        match = MapGroups(partial(matching.match_samples, settings=settings), buckets)
        matched, counts = both | "Match" >> match.with_tagged()
        missing = survey(settings.out).missing(existing.all_files())
        choose = partial(choose_shards, settings=settings, created=existing.created, missing=missing)
        # Flink refuses a Flatten of which only some inputs have other readers.
        copied = counts | "CopyCounts" >> beam.Map(lambda tally: tally)
        return matched, copied, counts | "Choose" >> SumAndPlan(choose, AsSingleton(census))
