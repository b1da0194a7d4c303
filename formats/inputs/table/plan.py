"""Recognising tables, and finding their images on the launcher."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from shardwright.formats.inputs.base import InputFile, ReadOptions, ReadPlan
from shardwright.formats.inputs.labels import is_label_name
from shardwright.formats.inputs.locating.locate import Finder
from shardwright.formats.inputs.reading import lines
from shardwright.formats.inputs.reading.files import unpacked_extension
from shardwright.formats.inputs.reading.lines import Block
from shardwright.formats.inputs.reading.side_by_side import side_by_side
from shardwright.formats.inputs.table import lst, names
from shardwright.formats.inputs.table.delimited import open_delimited
from shardwright.formats.inputs.table.derived import with_inner_columns, with_template
from shardwright.formats.inputs.table.group import Group
from shardwright.formats.inputs.table.image_columns import (
    finds_images,
    has_named_keys,
    holds_images,
    image_column,
    is_id_column,
    lists_images,
)
from shardwright.formats.inputs.table.image_folders import TableFinder
from shardwright.formats.inputs.table.joining import with_neighbours_joined
from shardwright.formats.inputs.table.known_layouts import with_known_layouts
from shardwright.formats.inputs.table.opening import is_table, open_table, sampled
from shardwright.formats.inputs.table.settling import PendingTables
from shardwright.formats.inputs.table.source import Record, Row, Section, Table, names_image
from shardwright.formats.spread import spread
from shardwright.storage import paths
from shardwright.storage.errors import DataError, UsageError

#: The launcher profiles up to this many cells itself, in about half a second. Workers profile larger tables.
LAUNCHER_CELLS = 500_000
_LAUNCHER_TABLES = 64
_SAMPLED_ROWS, _KEPT_ROWS = 20_000, 2000

claims = is_table


def listing_images(files: Sequence[InputFile], options: ReadOptions) -> Iterator[InputFile]:
    """Of the tables found in a folder, those that are about its images, unlike a list of classes or a training log."""
    tables, broken = _opened(files, options)
    listing = [table.file for table in tables if lists_images(table, options) or finds_images(table, options)]
    # Without a better one, a table that is broken or whose images are missing is read, so that its error is shown.
    doubtful = [table.file for table in tables if has_named_keys(table, options)]
    chosen = {*(listing or doubtful), *(file for file in broken if unpacked_extension(file.name) != "json")}
    return (file for file in files if file in chosen)


def has_joined_labels(file: InputFile, options: ReadOptions) -> bool:
    """Whether it lists ids and files, and a table beside it gives those ids' labels."""
    joined = (url for table in _opened([file], options)[0] for url in with_neighbours_joined(table).side_files)
    return any(re.search("label|class", paths.name(url), re.IGNORECASE) for url in joined)


def _opened(files: Sequence[InputFile], options: ReadOptions) -> tuple[list[Table], list[InputFile]]:
    """With the files that cannot be opened."""
    try:
        return [open_table(file, some, options) for file, some in sampled(files)], []
    except DataError:
        each = [_opened([file], options) for file in files] if files[1:] else [([], list(files))]
        return [table for tables, _ in each for table in tables], [file for _, broken in each for file in broken]


def plan(files: Sequence[InputFile], options: ReadOptions) -> ReadPlan:
    finder = TableFinder(options.images)
    lists, tables = [], []
    for file, blocks in sampled(files):
        if isinstance(blocks, list) and unpacked_extension(file.name) == "lst" and lst.is_lst(blocks, file.url):
            lists.append((file, blocks))
        else:
            tables.append(_open(file, blocks, finder, options, len(files)))
    side_files = dict.fromkeys(url for table in tables for url in table.side_files)
    tables = [table for table in tables if table.file.url not in side_files]
    result = lst.plan_lists(lists, finder, options) if lists else ReadPlan([])
    result.notes += [f"{table.file.url} has no rows." for table in tables if not table.sample]
    result.notes += [
        f"{table.file.name} is read with {', '.join(map(paths.name, table.side_files))}."
        for table in tables
        if table.side_files
    ]
    pending = PendingTables(_groups([table for table in tables if table.sample], finder, options), options)
    if not pending.groups and not lists:
        raise DataError(f"{files[0].url} has no rows, nor has any other table.")
    result.notes += finder.conclude()
    result.locations += [*finder.image_folders(), *side_files]
    if pending.cells <= LAUNCHER_CELLS and len(tables) <= _LAUNCHER_TABLES:
        if pending.groups:
            rest = pending.conclude(job() for job in pending.jobs)
            result.chunks += rest.chunks
            result.notes += rest.notes
            result.label_field = rest.label_field
    else:
        result.label_field = _likely_label(pending)
        result.pending = _with_tables(pending, lambda table: replace(table, sample=_few_rows(table, len(tables))))
    return result


def _open(file: InputFile, blocks: list[Block] | Table, finder: Finder, options: ReadOptions, files: int) -> Table:
    table = open_table(file, blocks, options)
    if isinstance(blocks, list) and table.textual and _starts_with_data(table, finder):
        table = open_delimited(file, blocks, options.image_field, headed=False)
    if not table.sample and (file.size > 1 << 16 or files == 1 or table.columns):
        # Reading it raises the fault that left the sample empty, if there is one.
        first = next(table.records(), None)
        if first or files == 1:
            raise DataError(f"{file.url}, {first[0]}: {first[1]}." if first else f"{file.url} has no rows.")
    if any(f"{column}-metadata" in table.columns for column in table.columns) and "source-ref" in table.columns:
        raise DataError(
            f"{file.url} holds Ground Truth labels. Save it with one JSON object on each line, "
            "and read it with --from groundtruth."
        )
    table = with_neighbours_joined(table) if files <= _LAUNCHER_TABLES else table
    return replace(table, sample=spread(table.sample, max(_SAMPLED_ROWS // files, 64)))


def _starts_with_data(table: Table, finder: Finder) -> bool:
    """Without extensions, only its numbers or finding its image tell a first row of data from a header."""
    first, *others = table.columns or [""]
    has_names = any(names.fits(names.IMAGE, x) or is_id_column(x) or is_label_name(x) for x in table.columns)
    if has_names and not re.search(r"\d", first):
        return False
    if any(names_image(path) for column in table.columns for path in table.paths_in(column)):
        return False
    are_numbers = not has_names and all(name.partition("_")[0].isdigit() for name in others) and re.search(r"\d", first)
    return bool(are_numbers) or any(finder.search(table.file.url, [column]) for column in table.columns[:2])


def _groups(tables: list[Table], finder: TableFinder, options: ReadOptions) -> list[Group]:
    cuts = {table.file: table.cut for table in tables if table.cut}
    ranges = dict(zip(cuts, lines.cut_files(list(cuts))))
    sections = dict(zip(cuts, side_by_side(lambda file: cuts[file](ranges[file]), list(cuts))))
    for table in tables:
        table.sections, table.cut = sections.get(table.file, table.sections), None
    alike = defaultdict(list)
    for table in map(with_inner_columns, tables):
        alike[tuple(sorted(table.columns)), table.textual].append(table)
    groups = []
    for some in alike.values():
        image, written = image_column(some, finder, with_known_layouts(options, [some[0].columns])[0]), {}
        if image not in some[0].columns:
            some = [with_template(table, image) for table in some]
        for table in some:
            listed = [] if holds_images(table, image) else table.paths_in(image)
            may_look = listed and len(some) <= _LAUNCHER_TABLES
            if may_look and not finder.search(table.file.url, listed):
                finder.look_further(table, image)
            if listed:
                written[table.file.url] = listed
        found = finder.settle_many(written)
        for table in some:
            table.locators = {image: found[table.file.url]} if table.file.url in found else {}
        groups.append(Group(some, image))
    return groups


def _with_tables(pending: PendingTables, change: Callable[[Table], Table]) -> PendingTables:
    groups = [replace(x, tables=list(map(change, x.tables))) for x in pending.groups]
    return replace(pending, groups=groups)


def _few_rows(table: Table, tables: int) -> list[Row]:
    """The pending tables are part of the job's graph, whose size Dataflow limits."""
    rows = table.sample[: min(_KEPT_ROWS // tables + 1, 16)]
    return [{name: cell for name, cell in row.items() if name in table.binary or names_image(cell)} for row in rows]


def _only_the_sample(table: Table) -> Table:
    def read(skipped: Collection[str]) -> Iterator[Record]:
        return (("", {x: cell for x, cell in row.items() if x not in skipped}) for row in table.sample[:_KEPT_ROWS])

    return replace(table, sections=[Section(0, read)], rows=0)


def _likely_label(pending: PendingTables) -> str | None:
    """--group-by has to know now whether it names the label. If the sample misleads, it fails for want of the field."""
    guess = _with_tables(pending, _only_the_sample)
    with suppress(UsageError):
        return guess.conclude(job() for job in guess.jobs).label_field
    return None
