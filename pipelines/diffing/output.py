"""What `diff` prints, line by line."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import fields

from msgspec import to_builtins

from shardwright.pipelines.diffing.comparison import COUNTED, Change, Counts, Diff, Flow
from shardwright.pipelines.indexed import IndexedSample
from shardwright.pipelines.previews import excerpt
from shardwright.pipelines.terminal import printable, table_lines
from shardwright.storage.paths import redact

_MOST_CLASSES, _MOST_FLOWS = 15, 8
_HEADINGS = {"image": "new image", "mask": "new mask", "captions": "new captions", "fields": "new fields"}


def as_json(diff: Diff) -> Iterator[str]:
    """One JSON object, with a line for each change."""
    facts = {item.name: getattr(diff, item.name) for item in fields(diff) if item.compare}
    facts |= {name: [flow._asdict() for flow in facts[name]] for name in ("relabellings", "moves")}
    yield redact(json.dumps(facts)).removesuffix("}") + ', "changes": ['
    for number, change in enumerate(diff.changes(), 1):
        yield redact(json.dumps(to_builtins(change._asdict()))) + "," * (number < diff.changed)
    yield "]}"


def as_text(diff: Diff, samples: int) -> Iterator[str]:
    """samples: how many to list of each kind of change."""
    yield from (printable(redact(line)) for line in _lines(diff, samples))


def _lines(diff: Diff, samples: int) -> Iterator[str]:
    yield f"From {diff.old} to {diff.new}: {diff.changed:,} changed, {diff.unchanged:,} unchanged."
    yield from diff.notes
    if not diff.changed:
        return
    shown = [name for name in COUNTED if name in diff.total]
    yield from _table("split", [*diff.splits.items(), ("all", diff.total)], shown)
    classes = sorted(diff.classes.items(), key=lambda item: -_change_count(item[1]))
    if classes := [(name, counts) for name, counts in classes if _change_count(counts)]:
        yield from _table("class", classes[:_MOST_CLASSES], shown)
        yield from _rest(len(classes) - _MOST_CLASSES)
    yield from _flow_lines("Relabelled:", diff.relabellings)
    yield from _flow_lines("Moved to another split:", diff.moves)
    if samples:
        yield from ("", "Such as:")
        yield from map(_change_line, diff.changes(samples))


def _change_count(counts: Counts) -> int:
    changes = sum(count for name, count in counts.items() if name not in ("before", "after"))
    return max(changes, abs(counts["after"] - counts["before"]))


def _table(heading: str, rows: list[tuple[str, Counts]], shown: list[str]) -> Iterator[str]:
    cells = [[excerpt(name, 40), *(f"{counts.get(kind, 0):,}" for kind in shown)] for name, counts in rows]
    yield ""
    yield from table_lines([[heading, *(_HEADINGS.get(kind, kind) for kind in shown)], *cells])


def _rest(count: int) -> Iterator[str]:
    if count > 0:
        yield f"  ... and {count:,} more, which --json lists"


def _flow_lines(heading: str, flows: list[Flow]) -> Iterator[str]:
    if flows:
        yield from ("", heading)
        rows = [
            [f"  {excerpt(old, 40)} -> {excerpt(new, 40)}", f"{count:,}"] for old, new, count in flows[:_MOST_FLOWS]
        ]
        yield from table_lines(rows)
        yield from _rest(len(flows) - _MOST_FLOWS)


def _change_line(change: Change) -> str:
    sides = zip(*(_summary_cells(sample) for sample in (change.old, change.new) if sample))
    facts = (" -> ".join(text or "none" for text in dict.fromkeys(side)) for side in sides if any(side))
    return f"  {', '.join(_HEADINGS.get(kind, kind) for kind in change.kinds)}: {'  '.join(facts)}"


def _summary_cells(sample: IndexedSample) -> tuple[str, ...]:
    target = "" if sample.target is None else f"{sample.target:g}"
    labels = (name + f" ({boxes})" * (boxes > 1) for name, boxes in sorted(Counter(sample.labels).items()))
    return excerpt(sample.identity), sample.split, excerpt(", ".join(labels), 60), target
