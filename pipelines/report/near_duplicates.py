"""Sets of near-duplicates, side by side. The shards may lack some of a set, so all are read from the input."""

from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa

from shardwright.formats.dataset.near_duplicates import ExampleSet, Member
from shardwright.pipelines.previews import Preview
from shardwright.pipelines.report.pictures import TOO_LARGE, Budget, Picture, picture_of
from shardwright.storage.errors import ShardwrightError
from shardwright.transforms.steps.rows.fetching import read_images

_WITHOUT_BOXES = Preview(identity="", split=None, labels=[], captions=[], boxes=[], box_labels=[], box_aspect=None)


def near_duplicate_sets(examples: Sequence[ExampleSet], budget: Budget) -> list[tuple[ExampleSet, list[Picture | str]]]:
    return [(example, [_picture(member, budget) for member in example.members]) for example in examples]


def _picture(member: Member, budget: Budget) -> Picture | str:
    if not budget.allows("reading", member.size):
        return TOO_LARGE
    place = {name: [getattr(member, name)] for name in ("path", "offset", "length", "codec")}
    with suppress(ShardwrightError, OSError):
        if data := next(read_images(pa.table(place | {"stamp": [0]}))):
            return picture_of(_WITHOUT_BOXES, data, budget)
    return "could not be read"
