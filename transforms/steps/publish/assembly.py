"""From the writers' receipts to whole files and the dataset.json that lists them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial
from itertools import pairwise

from msgspec.structs import replace

from shardwright.formats.containers import crc
from shardwright.formats.dataset.description import (
    CLASSES_FILE,
    DATASET_FILE,
    INDEX_FOLDER,
    REJECTS_FILE,
    REPORT_FILE,
    Dataset,
    File,
    Split,
)
from shardwright.formats.dataset.index import encode_parquet
from shardwright.formats.dataset.near_duplicates import ExampleSet
from shardwright.formats.inputs.base import InputFile
from shardwright.formats.outputs import output_formats
from shardwright.formats.outputs.base import Faces, OutputFormat, ShardName
from shardwright.storage import Flush, paths, store_for
from shardwright.storage.errors import StorageError
from shardwright.transforms.steps.out import commit
from shardwright.transforms.steps.out.drafts import Draft, Written, draft_bytes, draft_url
from shardwright.transforms.steps.publish.offsets import at_true_offsets
from shardwright.transforms.steps.rows.hashing import digest_of
from shardwright.transforms.steps.settings import Settings
from shardwright.transforms.steps.shuffle.append.keeping import paths_with_offsets
from shardwright.transforms.steps.shuffle.planning import Plan, described
from shardwright.transforms.steps.shuffle.sharding import REJECTS, Placement, Sharding
from shardwright.transforms.steps.write.receipts import Receipt
from shardwright.transforms.steps.write.scheduling import Schedule

#: Makes report.html from a dataset, a function that gives each file's current URL, and near-duplicates to show.
Reporter = Callable[[Dataset, Callable[[str], str], Sequence[ExampleSet]], bytes]
_THREADS = 16


def assemble(
    _: bytes,
    finished: Iterable[Receipt | Draft],
    plan: Plan,
    schedule: Schedule,
    *,
    settings: Settings,
    companions: list[InputFile],
    face_size: tuple[int, int] | None,
    report: Reporter | None,
    reading: Sequence[str] = (),
) -> Iterator[list[commit.Move]]:
    """Make every file whole in OUT/_work, then begin the commit. Safe to run twice."""
    finished = list(finished)
    receipts = sorted(item for item in finished if isinstance(item, Receipt))
    digest, source_digest = schedule.final_digests(receipts)
    if schedule.is_done:
        return
    found = commit.survey(settings.out)
    if found.is_published(digest):
        return
    if (journal := found.journal) is None or journal.dataset.digest != digest:
        dataset = described(plan)
        dataset.digest, dataset.source_digest = digest, source_digest
        dataset.created = datetime.now(UTC).isoformat(timespec="microseconds")
        dataset.reading = list(reading)
        drafts, others = _from_receipts(dataset, receipts, plan, settings)
        history = sorted(item for item in finished if isinstance(item, Draft))
        others += [draft._replace(path=_with_generation(draft.path, dataset)) for draft in history]
        side_files = _side_files(dataset, plan, _faces(face_size, companions, settings), settings)
        with ThreadPoolExecutor(_THREADS) as threads:
            others += threads.map(partial(_draft_side_file, dataset, settings), side_files, side_files.values())
            names = threads.map(partial(_join_pieces, settings), [*drafts, *others])
            moves = {draft.path: name for draft, name in zip([*drafts, *others], names)}
        dataset.files = [*(draft.file() for draft in others), *_kept_offsets_files(found.dataset, plan)]
        if report:
            html = report(dataset, partial(_locate, moves, settings), plan.near_examples)
            page = draft_bytes(settings, REPORT_FILE, html)
            dataset.files.append(page.file())
            moves[page.path] = page.pieces[0].name
        journal = commit.begin(settings, dataset, moves, found)
    yield from commit.prepare_moves(settings.out, journal)


def _locate(moves: dict[str, str], settings: Settings, path: str) -> str:
    return draft_url(settings, moves[path]) if path in moves else paths.join(settings.out, path)


def _with_generation(path: str, dataset: Dataset) -> str:
    """An append's index and history get new names, so that the old dataset is whole until dataset.json is replaced."""
    return path.replace(".parquet", f"-append{dataset.appended.count}.parquet") if dataset.appended else path


def _kept_offsets_files(existing: Dataset | None, plan: Plan) -> list[File]:
    kept = {path for split in plan.kept.values() for path in paths_with_offsets(split.shards)}
    return [file for file in existing.files if file.path in kept] if existing else []


def _from_receipts(
    dataset: Dataset, receipts: list[Receipt], plan: Plan, settings: Settings
) -> tuple[list[Draft], list[Draft]]:
    """The shards and index files, which are entered in the dataset's splits, and the other files."""
    by_split: dict[str, list[Receipt]] = defaultdict(list)
    for receipt in receipts:
        by_split[receipt.split].append(receipt)
    for name, planned in plan.shardings.items():
        parts = [part for part in by_split[name] if part.part >= 0]
        if len(parts) != planned.parts or sum(part.samples for part in parts) != planned.samples + planned.repeats:
            raise StorageError(f"The writers' receipts for {name or 'the rejects'} do not add up. Run the build again.")
    listed: list[Draft] = []
    others = [Draft(REJECTS_FILE, [receipt.listing for receipt in by_split[REJECTS]], dataset.rejects.total)]
    for name, split in dataset.splits.items():
        kept, sharding = plan.kept.get(name) or Split(0, 0, 0, {}), plan.shardings.get(name)
        old, new = by_split[name][: len(kept.index)], by_split[name][len(kept.index) :]
        new = at_true_offsets(new, sharding, settings) if sharding else []
        listed += (index := list(_index_files(dataset, name, [*old, *new])))
        generation = dataset.appended.count if dataset.appended else 0
        additions = [file.addition for file in kept.index] + [generation] * len(new)
        split.index = [replace(draft.file(), addition=addition) for draft, addition in zip(index, additions)]
        for output in output_formats(settings.formats):
            shards, offsets = _shards(dataset, new, sharding, output) if sharding else ([], [])
            split.shards[output.name] = [*kept.shards.get(output.name, ()), *(draft.file() for draft in shards)]
            listed += shards
            others += offsets
    return listed, others


def _index_files(dataset: Dataset, split: str, parts: list[Receipt]) -> Iterator[Draft]:
    digits = ShardName(dataset.name, split, 0, len(parts)).digits
    for number, part in enumerate(parts):
        path = _with_generation(f"{INDEX_FOLDER}/{split}-{digits(number)}.parquet", dataset)
        yield Draft(path, [part.listing], part.samples)


def _shard_name(dataset: Dataset, split: str, placement: Placement, format_name: str) -> ShardName:
    number, total = placement.file, placement.files
    if appended := dataset.appended:
        number, total = appended.next_shards[split] - total + number, appended.first_counts[split][format_name]
    return ShardName(dataset.name, split, number, total)


def _shards(
    dataset: Dataset, parts: list[Receipt], sharding: Sharding, output: OutputFormat
) -> tuple[list[Draft], list[Draft]]:
    """The shards of a split in one format, and their offsets files."""
    shards, offsets, gathered = [], [], []
    for part in parts:
        gathered.append(part.formats[output.name])
        placement = sharding.placement(part.part, output.name)
        if placement.ends_file:
            path = output.shard_path(_shard_name(dataset, part.split, placement, output.name))
            shards.append(Draft(path, [written for done in gathered for written in done.records], placement.samples))
            if output.offsets_file:
                lines = [done.offset_lines for done in gathered if done.offset_lines]
                offsets.append(Draft(output.offsets_file.path(path), lines))
            gathered = []
    return shards, offsets


def _join_pieces(settings: Settings, draft: Draft) -> str:
    """The name of one file in the drafts folder that holds all of the draft."""
    pieces = draft.pieces
    adjoining = all(
        one.name == other.name and one.offset + one.length == other.offset for one, other in pairwise(pieces)
    )
    if pieces and adjoining:
        return pieces[0].name
    name = digest_of(draft)
    store_for(settings.out).join(draft_url(settings, name), [written.span(settings) for written in pieces])
    return name


def _faces(size: tuple[int, int] | None, companions: list[InputFile], settings: Settings) -> Faces:
    scale = min(settings.resize / min(size), 1) if size and settings.resize else 1
    return Faces(size and tuple(round(side * scale) for side in size), [file.url for file in companions])


def _side_files(dataset: Dataset, plan: Plan, faces: Faces, settings: Settings) -> dict[str, bytes | str]:
    """By path: its bytes, or the URL of a file to copy."""
    contents: dict[str, bytes | str] = {CLASSES_FILE: encode_parquet(plan.classes.table())}
    for output in output_formats(settings.formats):
        contents |= output.side_files(dataset, faces)
    return contents


def _draft_side_file(dataset: Dataset, settings: Settings, path: str, content: bytes | str) -> Draft:
    if isinstance(content, bytes):
        return draft_bytes(settings, path, content)
    return Draft(path, [_copy(content, digest_of(dataset.digest, path), settings)])


def _copy(url: str, name: str, settings: Settings) -> Written:
    checksum = length = 0
    with (
        store_for(url).open(url) as source,
        store_for(settings.out).create(draft_url(settings, name), flush=Flush.EARLY) as sink,
    ):
        while data := source.read(1 << 20):
            sink.write([data])
            checksum, length = crc.extend(checksum, data), length + len(data)
    return Written(name, 0, length, checksum)


def seal_build(
    _: bytes, moved: Iterable[int], schedule: Schedule, receipts: Iterable[Receipt], *, out: str
) -> Iterator[str]:
    """Takes the moves as a side input only so that it runs after them."""
    commit.seal(out, schedule.final_digests(receipts).whole)
    yield paths.join(out, DATASET_FILE)
