"""What `inspect` prints."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from shardwright.formats.inputs import INPUT_KINDS
from shardwright.formats.outputs import OUTPUT_FORMATS
from shardwright.formats.sample import EXPECTED
from shardwright.pipelines.cli.summary import dataset_lines, reject_lines
from shardwright.pipelines.inspection.findings import MOST_FIELDS, MOST_VALUES, Field, Findings
from shardwright.pipelines.previews import Preview, excerpt
from shardwright.pipelines.terminal import counted, printable, table_lines
from shardwright.storage.paths import redact

_LARGEST, _SMALLEST, _COMMONEST, _LOCATIONS, _FIELDS = 12, 3, 4, 3, 40
_LABEL_KINDS = {"none": "", "single": ", one per sample", "list": ", in lists", "boxes": ", of boxes"}


def as_json(findings: Findings) -> str:
    facts = {
        "paths": findings.locations,
        "kinds": findings.kinds,
        "complete": findings.complete,
        "samples": findings.splits.total() if findings.dataset else findings.samples_read,
        "samples_read": findings.samples_read,
        "estimated_samples": findings.estimated_samples,
        "splits": findings.splits,
        "label_kind": findings.label_kind,
        "classes": findings.classes,
        "captioned": findings.captioned,
        "fields": {name: _field_facts(field) for name, field in findings.fields.items()},
        "rejects": {
            reason: {"count": count, "expected": reason in EXPECTED, "example": findings.reject_examples[reason]}
            for reason, count in findings.rejects.items()
        },
        "images_opened": findings.images,
        "image_sizes": findings.image_sizes,
        "first_samples": list(map(asdict, findings.first_samples)),
        "notes": findings.dataset.notes if findings.dataset else findings.notes,
        "problems": findings.problems + [str(findings.failure)] * bool(findings.failure),
    }
    # This encoder writes only printable ASCII, and a space after each value that keeps redact inside it.
    return redact(json.dumps(facts))


def _field_facts(field: Field) -> dict[str, Any]:
    commonest = field.values.most_common(_COMMONEST) if field.values else []
    return {
        "types": sorted(field.types),
        "samples": field.samples,
        "distinct": len(field.values or ()) or None,
        "commonest": commonest,
        "example": field.example,
    }


def as_text(findings: Findings) -> str:
    start = _build_lines(findings) if findings.dataset else _input_lines(findings)
    blocks = [start, _class_lines(findings), _field_lines(findings), _image_lines(findings)]
    blocks += [_sample_lines(findings.first_samples), _problem_lines(findings.problems)]
    texts = ("\n".join(printable(redact(line)) for line in block) for block in blocks)
    return "\n\n".join(filter(None, texts))


def _build_lines(findings: Findings) -> Iterator[str]:
    assert findings.dataset
    dataset = findings.dataset
    formats = ", ".join(OUTPUT_FORMATS.get(name, name) for name in dataset.formats)
    yield f"{findings.locations[0]}: a build of {dataset.created[:16].replace('T', ' ')} UTC, as {formats}"
    yield ""
    yield from dataset_lines(dataset)


def _input_lines(findings: Findings) -> Iterator[str]:
    more = len(findings.locations) - _LOCATIONS
    where = ", ".join(findings.locations[:_LOCATIONS]) + f" and {more:,} more" * (more > 0)
    yield f"{where}: {', '.join(INPUT_KINDS[kind].description for kind in findings.kinds)}"
    yield from findings.notes
    yield ""
    if findings.failure:
        yield "Reading stopped at an error. All counts are of the part before it."
    elif not findings.complete:
        yield "Only a part of the input was read, and all counts are of that part. --all reads everything."
        if findings.estimated_samples:
            yield f"By its size, the whole input has roughly {findings.estimated_samples:,} samples."
    samples, rejects = findings.samples_read, findings.rejects.total()
    yield f"{counted(samples + rejects, 'input')}: {counted(samples, 'sample')}, {rejects:,} left out by the reader."
    examples = {reason: f"such as: {excerpt(text, 400)}" for reason, text in findings.reject_examples.items()}
    yield from reject_lines(findings.rejects, examples)
    if findings.splits:
        unnamed = Counter({"none": samples - findings.splits.total()})
        yield f"Splits that the input names: {_commonest(findings.splits + unnamed, 8)}"


def _commonest(counts: Mapping[Any, int], most: int) -> str:
    listed = ", ".join(f"{excerpt(value, 30)} ({count:,})" for value, count in Counter(counts).most_common(most))
    return listed + ", ..." * (len(counts) > most)


def _class_lines(findings: Findings) -> Iterator[str]:
    if contents := findings.dataset and findings.dataset.contents:
        yield from [f"Regression target: {excerpt(contents.target)}"] * bool(contents.target)
        if contents.mask:
            yield f"Masks ({contents.mask.layout}) in {'all' if contents.mask.always else 'some'} samples"
    if not findings.classes:
        yield "No class labels were read."
        return
    unlabelled = f"; {counted(findings.unlabelled, 'sample')} without" if findings.unlabelled else ""
    part = "" if findings.complete or findings.dataset else " in the part read"
    yield f"{counted(len(findings.classes), 'class')}{part}{_LABEL_KINDS[findings.label_kind]}{unlabelled}:"
    ranked = findings.classes.most_common()
    omitted = len(ranked) - _LARGEST - _SMALLEST
    shown = ranked[:_LARGEST] + ranked[-_SMALLEST:] if omitted > 1 else ranked
    rows = [[f"  {excerpt(name, 60)}", f"{count:,}"] for name, count in shown]
    if omitted > 1:
        rows.insert(_LARGEST, [f"  ... {omitted:,} more", ""])
    yield from table_lines(rows)


def _field_lines(findings: Findings) -> Iterator[str]:
    rows = [["  (caption)", "text", f"{findings.captioned:,}"]] if findings.captioned else []
    details = [""] * len(rows)
    for name, field in list(findings.fields.items())[:_FIELDS]:
        rows.append([f"  {excerpt(name, 40)}", "/".join(sorted(field.types)), f"{field.samples:,}"])
        details.append(_values(field))
    if rows:
        part = "" if findings.complete else " read (--all reads every one)" if findings.dataset else " read"
        yield f"Fields, and how many of the {counted(findings.samples_read, 'sample')}{part} have each:"
        yield from (f"{line}  {detail}".rstrip() for line, detail in zip(table_lines(rows, 2), details))
    if len(findings.fields) > _FIELDS:
        yield f"  ... --json lists up to {MOST_FIELDS}"


def _values(field: Field) -> str:
    if "float" in field.types:  # Only its whole numbers were counted.
        return f"such as {_value(field.example)}"
    if field.values and 2 * len(field.values) <= field.samples:
        return f"{len(field.values):,} distinct: {_commonest(field.values, _COMMONEST)}"
    if field.example is None:
        return ""
    distinct = f"over {MOST_VALUES:,}" if field.values is None else len(field.values)
    return f"{distinct} distinct, " * bool(distinct) + f"such as {_value(field.example)}"


def _value(value: Any) -> str:
    return excerpt(value if value and isinstance(value, str) else json.dumps(value, ensure_ascii=False), 60)


def _image_lines(findings: Findings) -> Iterator[str]:
    if findings.images:
        sizes = sorted(findings.image_sizes, key=lambda size: size[0] * size[1])
        ends = " to ".join(f"{width} x {height}" for width, height in dict.fromkeys(sizes[:1] + sizes[-1:]))
        pixels = f"; {ends} pixels" if ends else ""
        yield f"Images, in a sample of {findings.images.total()}: {_commonest(findings.images, 8)}{pixels}"


def _sample_lines(samples: list[Preview]) -> Iterator[str]:
    if samples:
        yield "First samples:"
    for sample in samples:
        boxes = f"boxes: {len(sample.box_labels)}" if sample.boxes else ""
        facts = [excerpt(sample.identity), sample.split, excerpt(", ".join(sample.labels), 80), boxes]
        yield "  " + "  ".join(filter(None, facts))
        if sample.captions:
            more = len(sample.captions) - 1
            yield f"    caption: {excerpt(sample.captions[0])}" + f" (and {more} more)" * bool(more)
        if sample.fields:
            listed = ", ".join(f"{name}={_value(value)}" for name, value in sample.fields.items())
            yield f"    {excerpt(listed)}"


def _problem_lines(problems: list[str]) -> Iterator[str]:
    if problems:
        yield "A build would stop with:"
    yield from (f"  {line}" for problem in problems for line in problem.split("\n"))
