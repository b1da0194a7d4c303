"""The parts of ResolveIdentities that only --class-map and --max-per-class need."""

from functools import partial

import apache_beam as beam
from apache_beam.pvalue import AsList, AsSingleton, PCollection

from shardwright.transforms.map_work import MapGroups, MapWork, SumAndPlan
from shardwright.transforms.steps.batch import Batch
from shardwright.transforms.steps.shaping import capping, map_planning
from shardwright.transforms.steps.shaping.map_planning import ClassPlan
from shardwright.transforms.steps.shaping.settling import Shaping


class PlanClasses(beam.PTransform):
    """From checked rows to one element: what the class map makes of each class."""

    def __init__(self, shaping: Shaping, url: str, buckets: AsSingleton) -> None:
        super().__init__()
        self._shaping, self._url, self._buckets = shaping, url, buckets

    def expand(self, rows: "PCollection[Batch]") -> "PCollection[ClassPlan]":
        class_map, known = self._shaping.class_map, self._shaping.may_be_absent
        survey = partial(map_planning.survey_classes, drops=None in class_map.values())
        _, tallies = rows | "Survey" >> MapWork(survey, self._buckets).with_tagged()
        plan = partial(map_planning.plan_classes, class_map=class_map, url=self._url, may_be_absent=known)
        return tallies | SumAndPlan(plan)


class CapClasses(beam.PTransform):
    """Mark the samples beyond the cap as rejects. Takes whole buckets, and gives the rows by their images."""

    def __init__(self, shaping: Shaping, buckets: AsSingleton) -> None:
        super().__init__()
        self._shaping, self._buckets = shaping, buckets

    def expand(self, rows: "PCollection[tuple[int, Batch]]") -> "PCollection[tuple[int, Batch]]":
        settings, buckets = self._shaping.series.settings, self._buckets
        _, tallies = rows | "Count" >> MapWork(capping.count_samples, buckets).with_tagged()
        plan = partial(capping.plan_caps, cap=settings.max_per_class or 0, previous_cap=self._shaping.previous_cap)
        caps = AsSingleton(tallies | SumAndPlan(plan))
        draws = rows | "Draws" >> MapWork(partial(capping.scatter_draws, seed=settings.seed), caps, buckets)
        last_draws = AsList(draws | "LastDraws" >> MapGroups(capping.find_last_draws, caps))
        return rows | "Apply" >> MapWork(partial(capping.apply_caps, settings=settings), caps, last_draws, buckets)
