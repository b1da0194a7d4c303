from functools import partial

import apache_beam as beam
from apache_beam.pvalue import AsList, AsSingleton, PCollection

from shardwright.formats.dataset.description import HISTORY_FOLDER
from shardwright.formats.inputs.base import ReadPlan
from shardwright.transforms.ledgers import read_ledger
from shardwright.transforms.map_work import ManyCollections, MapGroups, MapSpread, RunOnce
from shardwright.transforms.steps.batch import bucket_count
from shardwright.transforms.steps.history import previous
from shardwright.transforms.steps.history.indexes import Build, index_jobs, row_count
from shardwright.transforms.steps.history.series import earlier_builds
from shardwright.transforms.steps.out.commit import move_files
from shardwright.transforms.steps.publish.assembly import Reporter, assemble, seal_build
from shardwright.transforms.steps.settings import Settings
from shardwright.transforms.write_shards import WrittenShards


class Publish(ManyCollections):
    """Give the shards their real names and write dataset.json, last. Gives that file's URL.

    inputs: for the files that RecordIO output takes along. report: makes report.html.
    """

    def __init__(self, settings: Settings, inputs: ReadPlan | None = None, report: Reporter | None = None) -> None:
        super().__init__()
        self._settings = settings
        inputs = inputs or ReadPlan([])
        self._assemble = partial(
            assemble,
            settings=settings,
            companions=inputs.companions,
            face_size=inputs.face_size,
            reading=inputs.notes,
            report=report,
        )

    def expand(self, written: WrittenShards) -> "PCollection[str]":
        finished, plan, schedule = written
        out = self._settings.out
        if earlier := earlier_builds(self._settings):
            finished = (finished, self._history(finished.pipeline, earlier)) | beam.Flatten()
        return (
            finished
            | "Assemble" >> RunOnce(self._assemble, AsSingleton(plan), AsSingleton(schedule))
            | "Move" >> MapSpread(partial(move_files, out=out))
            | "Seal" >> RunOnce(partial(seal_build, out=out), AsSingleton(schedule), AsList(written.receipts))
        )

    def _history(self, pipeline: beam.Pipeline, earlier: list[Build]) -> PCollection:
        buckets = bucket_count(row_count(earlier, HISTORY_FOLDER) // 4)
        scatter = partial(
            previous.scatter_ledger, buckets=buckets, by="uid", signs=bool(self._settings.near_duplicates)
        )
        jobs = index_jobs(earlier, self._settings.scratch, HISTORY_FOLDER)
        write = MapGroups(partial(previous.write_history, settings=self._settings))
        return read_ledger(pipeline, "history", jobs, MapSpread(scatter)) | "WriteHistory" >> write
