"""What a build prints when it ends."""

from collections.abc import Iterator, Mapping

import msgspec

from shardwright.formats.dataset.description import REJECTS_FILE, REPORT_FILE, Dataset
from shardwright.formats.dataset.near_duplicates import NearDuplicates
from shardwright.formats.outputs import output_format
from shardwright.formats.sample import EXPECTED, Reason
from shardwright.pipelines.outcome import Outcome
from shardwright.pipelines.terminal import counted, printable, size_text, table_lines
from shardwright.storage import paths

_CAUSE_TEXTS: dict[str, str] = {Reason.MERGED: "repeated in merged rows"}


def as_json(outcome: Outcome) -> str:
    facts = {name: getattr(outcome, name) for name in ("status", "out", "resumed", "reused", "seconds", "job")}
    return msgspec.json.encode(facts | (msgspec.structs.asdict(outcome.dataset) if outcome.dataset else {})).decode()


def as_text(outcome: Outcome) -> str:
    if outcome.dataset is None and outcome.status == "planned":
        return "The job is valid. Nothing was submitted."
    if outcome.dataset is None:
        return f"Submitted {outcome.job or 'the job'}. The dataset is finished when {outcome.out}/dataset.json exists."
    lines = [_headline(outcome), "", *dataset_lines(outcome.dataset)]
    if outcome.status != "planned":
        lines += ["", *_where_to_look(outcome.dataset, outcome.out)]
    return "\n".join(map(printable, lines))


def _headline(outcome: Outcome) -> str:
    if outcome.status == "planned":
        return f"Dry run: {outcome.out or 'the dataset'} would hold the following. Nothing was written."
    if outcome.status == "unchanged":
        return f"{outcome.out} is up to date. Nothing was rewritten."
    resumed = f", keeping {outcome.resumed:,} samples from an earlier attempt" if outcome.resumed else ""
    reused = f" Reused {outcome.reused:,} unchanged images without checking them again." if outcome.reused else ""
    return f"Built {outcome.out} in {outcome.seconds:.1f} s{resumed}.{reused}"


def dataset_lines(dataset: Dataset) -> Iterator[str]:
    """The table of splits, shards and rejects, and what else a user should know of a dataset."""
    total = sum(split.samples for split in dataset.splits.values())
    rows = [["split", "samples", "share", "images", *(f"{name} shards" for name in dataset.formats)]]
    for name, split in dataset.splits.items():
        shards = (f"{split.shard_counts[format_name]:,}" for format_name in dataset.formats)
        rows.append([name, f"{split.samples:,}", f"{split.samples / total:.1%}", size_text(split.image_bytes), *shards])
    yield from table_lines(rows)
    yield ""
    repeats, rejects = sum(split.repeats for split in dataset.splits.values()), dataset.rejects
    classes = f" in {counted(len(dataset.classes), 'class')}" if dataset.classes else ""
    reasons = dict(rejects.by_reason)
    merged = reasons.pop(Reason.MERGED, 0)
    joined = f" {merged:,} merged into those samples," if merged else ""
    written, left_out = total - repeats, rejects.total - merged
    yield f"{dataset.inputs:,} inputs: {written:,} written{classes},{joined} {left_out:,} left out."
    yield from reject_lines(reasons, {reason: f"first: {text}" for reason, text in rejects.examples.items()})
    yield from _annotation_lines(dataset)
    yield from remarks(dataset)


def _annotation_lines(dataset: Dataset) -> Iterator[str]:
    for kind, account in dataset.annotations.items():
        # With one label per sample, these counts would repeat those of the inputs.
        if kind != "labels" or dataset.label_kind != "single" or Reason.MERGED in dataset.rejects.by_reason:
            causes = (f"{count:,} {_CAUSE_TEXTS.get(cause, cause)}" for cause, count in account.left_out.items())
            rest = f"; the rest: {', '.join(causes)}" if account.left_out else ""
            yield f"{kind.capitalize()}: {account.read:,} read, {account.written:,} written{rest}."
    if dataset.remarks:
        yield "Changes to written samples, each in the index under remarks:"
        counts = {kind: found.count for kind, found in dataset.remarks.items()}
        yield from reject_lines(counts, {kind: f"first: {found.first}" for kind, found in dataset.remarks.items()})


def reject_lines(counts: Mapping[str, int], examples: Mapping[str, str]) -> Iterator[str]:
    rows = [[f"  {reason}{' (expected)' * (reason in EXPECTED)}", f"{count:,}"] for reason, count in counts.items()]
    return (f"{line}  {examples[reason]}" for line, reason in zip(table_lines(rows), counts))


def remarks(dataset: Dataset) -> Iterator[str]:
    if repeats := sum(split.repeats for split in dataset.splits.values()):
        yield f"{repeats:,} samples are written twice, to make train's shards equal."
    if (copies := dataset.copies).sets:
        differing = (
            f"; in {copies.sets_with_different_labels:,} the labels differ" if copies.sets_with_different_labels else ""
        )
        yield f"{copies.samples:,} samples are copies, in {copies.sets:,} sets that each stay in one split{differing}."
    if dataset.near_duplicates:
        yield from _near_duplicate_lines(dataset.near_duplicates, dataset.inputs)
    if dataset.beyond_exact_shares:
        count = dataset.beyond_exact_shares
        yield f"Copies, groups or earlier splits put {count:,} samples beyond their class's exact share."
    if changes := dataset.changes:
        remembered = f" ({changes.remembered:,} into a remembered split)" if changes.remembered else ""
        added = f"{changes.added:,} added{remembered}"
        renamed = f" ({changes.renamed:,} renamed or in another class folder)" if changes.renamed else ""
        yield f"Since {changes.previous}: {added}, {changes.removed:,} removed, {changes.kept:,} kept{renamed}."
    yield from dataset.notes


def _near_duplicate_lines(found: NearDuplicates, inputs: int) -> Iterator[str]:
    if found.sets:
        differ = found.sets_with_different_labels
        yield (
            f"Near-duplicates: {found.samples:,} samples in {counted(found.sets, 'set')}, of which "
            f"{found.would_cross:,} would have crossed splits{f'; in {differ:,} the labels differ' if differ else ''}."
        )
    else:
        yield "Near-duplicates: none found."
    for split, count in found.twins_in_train.items():
        yield f"  Images of the input's {split} split that have a twin in train: {count:,}."
    if found.pairs:
        yield "  --json lists the pairs."
    if found.are_many_too_uniform(inputs):
        yield (
            f"  Too uniform to judge: {counted(found.too_uniform, 'picture')}. Each resembles dozens of others, so "
            "only close copies of them are found."
        )
    if found.blank:
        yield f"  Blank, and compared only by their bytes: {counted(found.blank, 'picture')}."


def _where_to_look(dataset: Dataset, out: str) -> Iterator[str]:
    split = next(iter(dataset.splits))
    yield f"Open {split} with:"
    yield f"  shardwright.loader.Dataset({out!r}, split={split!r})"
    for name in dataset.formats:
        yield f"  {output_format(name).usage(dataset, out, split)}"
    if dataset.rejects.total:
        yield f"Rejects: {paths.join(out, REJECTS_FILE)}"
    yield f"Report: {paths.join(out, REPORT_FILE)}"
