"""Reading the ledgers of earlier builds, which several stages join with their rows."""

from functools import partial
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsSingleton, PCollection

from shardwright.transforms.map_work import ManyCollections, MapSpread
from shardwright.transforms.steps.history.indexes import IndexJob
from shardwright.transforms.steps.history.previous import scatter_ledger


class WithHistory(ManyCollections):
    """Takes a named tuple that has a History beside its PCollections."""

    def _extract_input_pvalues(self, samples: Any) -> tuple[Any, Any]:
        # Beam's hook for transforms of several inputs. By default it would make a PCollection of the History.
        if isinstance(samples, PCollection):
            return samples, (samples,)
        return samples, {name: value for name, value in samples._asdict().items() if isinstance(value, PCollection)}


def read_ledger(pipeline: beam.Pipeline, name: str, jobs: list[IndexJob], read: MapSpread) -> Any:
    return pipeline | f"Files({name})" >> beam.Create(jobs, reshuffle=False) | f"Read({name})" >> read


def with_ledger(keyed: PCollection, jobs: list[IndexJob], by: str, buckets: AsSingleton) -> PCollection:
    """Add the ledger's entries, keyed by the bucket of their column `by`."""
    if not jobs:
        return keyed
    entries = read_ledger(keyed.pipeline, by, jobs, MapSpread(partial(scatter_ledger, by=by), buckets))
    return (keyed, entries) | f"WithLedger({by})" >> beam.Flatten()
