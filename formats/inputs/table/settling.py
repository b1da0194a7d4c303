"""From opened tables to chunks: workers profile all rows, then the roles are assigned."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from shardwright.formats.inputs.base import Chunk, ReadOptions, ReadPlan
from shardwright.formats.inputs.labels import class_list, plain_name
from shardwright.formats.inputs.reading.unused import FixedRows
from shardwright.formats.inputs.table.assigning import assign_roles
from shardwright.formats.inputs.table.group import Group, unlisted_images
from shardwright.formats.inputs.table.label_roles import ClassColumn, FlagColumns, columns_of
from shardwright.formats.inputs.table.profile import Profile
from shardwright.formats.inputs.table.roles import Roles
from shardwright.formats.inputs.table.rows import TableChunk
from shardwright.formats.inputs.table.source import Columns, Section, Table, in_batches
from shardwright.formats.scratch_file import ScratchFile

#: About this many cells are compared with each other. Of larger tables, some images stand for all.
COMPARED_CELLS = 8_000_000
_MOST_JOBS = 200


class _Task(NamedTuple):
    group: int
    table: int
    section: Section
    image: str | None
    #: Equal for tables whose paths start from the same folder.
    place: int
    skipped: tuple[str, ...]
    is_test: bool


class _Result(NamedTuple):
    profiles: dict[int, Profile]
    #: Group, table, rows, and filled cells by column.
    counts: list[tuple[int, int, int, Counter[str]]]


def cells_in(table: Table) -> int:
    """An estimate that does not depend on the order of the rows."""
    if table.rows is not None:
        return table.rows * len(table.columns)
    return table.file.size if table.file.name.lower().endswith(".gz") else table.file.size // 8


def _profile(tasks: Sequence[_Task], one_in: int, scratch: ScratchFile | None = None) -> _Result:
    profiles, counts = defaultdict(list), []
    for task in tasks:
        rows = (x for x in task.section.read(task.skipped) if isinstance(x, Columns) or isinstance(x[1], dict))
        profiles[task.group].append(profile := Profile.of_batches(in_batches(rows), task.image, task.place, one_in))
        counts.append((task.group, task.table, profile.rows, profile.known if task.is_test else profile.filled))
    return _Result({group: Profile.pooled(some) for group, some in profiles.items()}, counts)


@dataclass(frozen=True)
class PendingTables:
    groups: Sequence[Group]
    options: ReadOptions

    @property
    def size(self) -> int:
        return sum(section.size for group in self.groups for table in group.tables for section in table.sections)

    @property
    def cells(self) -> int:
        return sum(cells_in(table) for group in self.groups for table in group.tables)

    @property
    def jobs(self) -> list[Callable[..., _Result]]:
        tasks, places = [], dict[str, int]()
        for number, group in enumerate(self.groups):
            image = None if group.is_embedded else group.image
            for index, table in enumerate(group.tables):
                place = places.setdefault(table.locators[image].folder, len(places)) if image in table.locators else 0
                skipped = tuple(name for name in table.binary if name != image)
                tasks += [
                    _Task(number, index, section, image, place, skipped, table.is_test) for section in table.sections
                ]
        one_in = 1 << (self.cells // COMPARED_CELLS).bit_length()
        step = len(tasks) // _MOST_JOBS + 1
        return [partial(_profile, tasks[start : start + step], one_in) for start in range(0, len(tasks), step)]

    def conclude(self, results: Iterable[_Result]) -> ReadPlan:
        results = list(results)
        groups = [
            replace(
                group,
                tables=[replace(table, locators=dict(table.locators)) for table in group.tables],
                profile=Profile.pooled(x.profiles[number] for x in results if number in x.profiles),
                counts=[(0, Counter()) for _ in group.tables],
            )
            for number, group in enumerate(self.groups)
        ]
        for number, index, rows, filled in (entry for result in results for entry in result.counts):
            before = groups[number].counts[index]
            groups[number].counts[index] = before[0] + rows, before[1] + filled
        all_roles, layouts = assign_roles(groups, self.options)
        plan = ReadPlan([], [f"The columns are those of {name}." for name in layouts])
        for group, roles in zip(groups, all_roles):
            plan.chunks += _chunks(group, roles, self.options)
            if isinstance(roles.label, ClassColumn):
                plan.label_field = plan.label_field or roles.label.column
            others = f" and {len(group.tables) - 1:,} more" * bool(group.tables[1:])
            plan.notes.append(f"Columns of {group.tables[0].file.name}{others}: {roles}.")
        is_exact = self.cells < COMPARED_CELLS and not self.options.images
        plan.notes += unlisted_images(groups) if is_exact else []
        return plan


def _chunks(group: Group, roles: Roles, options: ReadOptions) -> Iterator[Chunk]:
    label = roles.label
    columns = columns_of(label) if label else ()
    if isinstance(label, FlagColumns):
        yield _class_list(group.where, label.columns)
    for table, (_, filled) in zip(group.tables, group.counts):
        declared = {plain_name(name): classes for name, classes in table.class_names.items()}
        # A key of nested objects may have its holder's name before it.
        key = plain_name(label.column) if isinstance(label, ClassColumn) else ""
        classes = declared.get(key) or (declared.get(key.partition("_")[2], []) if roles.boxes else [])
        if classes:
            yield _class_list(table.file.url, classes)
        has_role = (roles.image, *(picture.column for picture in roles.pictures), *options.drop_fields)
        is_unlabelled = bool(table.file.split and not any(filled[name] for name in columns) and not roles.boxes)
        chunk = partial(
            TableChunk,
            table.file,
            roles=replace(roles, label=None) if is_unlabelled else roles,
            locators=table.locators,
            class_names={str(number): name for number, name in enumerate(classes)},
            members=tuple(name for name in table.binary if name not in has_role),
            dropped=(*options.drop_fields, *columns * is_unlabelled),
            has_bytes=bool(table.binary),
        )
        yield from map(chunk, table.sections)


def _class_list(url: str, names: Sequence[str]) -> Chunk:
    return FixedRows([class_list(url, "classes", list(names), list(range(len(names))))])
