"""Gathering the report's parts and filling its template."""

from collections.abc import Sequence
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template

from shardwright.formats.dataset.description import CLASSES_FILE, Dataset
from shardwright.formats.dataset.near_duplicates import ExampleSet
from shardwright.formats.dataset.stored import Locate
from shardwright.formats.outputs import OUTPUT_FORMATS
from shardwright.formats.spread import spread
from shardwright.pipelines.index_heads import IndexHead
from shardwright.pipelines.previews import COLOURS, excerpt
from shardwright.pipelines.report import charts
from shardwright.pipelines.report.classes import ClassCounts
from shardwright.pipelines.report.copies import copy_sets
from shardwright.pipelines.report.mixing import BATCH, mixing_of
from shardwright.pipelines.report.near_duplicates import near_duplicate_sets
from shardwright.pipelines.report.pictures import Budget, gallery_of
from shardwright.pipelines.report.rejects import reasons_of
from shardwright.pipelines.report.strata import distributions_of
from shardwright.pipelines.terminal import size_text
from shardwright.storage.round_trips import threads_for

_MOST_SPLITS = 8
# Index files read in the first split and in each other one.
_FIRST_HEADS, _OTHER_HEADS = 3, 1


@cache
def templates() -> dict[str, Template]:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(excerpt=excerpt, size=size_text, n="{:,}".format, percent="{:.1%}".format)
    return {
        name: environment.get_template(name) for name in ("report.html.jinja", "parts.html.jinja", "style.css.jinja")
    }


def render(dataset: Dataset, locate: Locate, near_examples: Sequence[ExampleSet]) -> bytes:
    splits = dict(islice(dataset.splits.items(), _MOST_SPLITS))
    with threads_for(locate(CLASSES_FILE)) as threads:
        reasons = threads.submit(reasons_of, dataset, locate)
        counts = threads.submit(ClassCounts, dataset, list(splits), locate) if dataset.classes else None
        opening = {
            name: threads.map(
                partial(IndexHead, dataset, name, locate=locate),
                spread(split.index, _OTHER_HEADS if place else _FIRST_HEADS),
            )
            for place, (name, split) in enumerate(splits.items())
        }
    heads, classes = {name: list(some) for name, some in opening.items()}, counts and counts.result()
    samples = sum(split.samples for split in dataset.splits.values())
    repeats = sum(split.repeats for split in dataset.splits.values())
    image_bytes = sum(split.image_bytes for split in dataset.splits.values())
    budget = Budget(image_bytes, samples)
    mixing = [mixing_of(dataset, heads[name], classes) for name in splits] if classes else []
    page = templates()["report.html.jinja"].render(
        dataset=dataset,
        splits=splits,
        samples=samples,
        repeats=repeats,
        image_bytes=image_bytes,
        classes=classes,
        spreads=list(distributions_of(dataset, heads)),
        mixing=list(filter(None, mixing)),
        shards=list(charts.shard_balance(splits)),
        byte_sizes=charts.byte_sizes(dataset.size_histogram),
        gallery=gallery_of(dataset, heads, budget),
        copies=copy_sets(dataset, list(splits), locate, budget),
        near_sets=near_duplicate_sets(near_examples, Budget(image_bytes, samples)),
        reasons=reasons.result(),
        settings=_settings(dataset.settings),
        format_names=OUTPUT_FORMATS,
        colours=COLOURS,
        batch=BATCH,
    )
    return page.encode()


def _settings(settings: dict[str, Any]) -> dict[str, str]:
    """Without the options that were not given and have no value of their own."""
    return {name.replace("_", " "): text for name, value in settings.items() if (text := _setting(value))}


def _setting(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return ", ".join(value) if isinstance(value, list | tuple) else "" if value is None else str(value)
