"""Which columns give images: the sample's own, its mask, and any further ones."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

from shardwright.formats.inputs.base import ReadOptions
from shardwright.formats.inputs.labels import as_integer, is_label_name, plain_name
from shardwright.formats.inputs.locating.locate import TABLE_FOLDERS, Finder, Locator
from shardwright.formats.inputs.table import names
from shardwright.formats.inputs.table.derived import is_template
from shardwright.formats.inputs.table.image_folders import TableFinder
from shardwright.formats.inputs.table.profile import Column
from shardwright.formats.inputs.table.source import Table, names_image, path_of
from shardwright.formats.members import MASK
from shardwright.formats.spread import spread
from shardwright.storage import paths
from shardwright.storage.errors import UsageError

IMAGE_STARTS = {b"\xff\xd8\xff": "jpg", b"\x89PNG": "png", b"RIFF": "webp", b"GIF8": "gif", b"II*\0": "tif"}
_TRIED_TABLES = 8
_MASK_FOLDERS = ("masks", "{table}_masks", "labels", "annotations")


class Picture(NamedTuple):
    """A column of further images, and the name under which they are packed."""

    column: str
    name: str
    is_mask: bool


def is_id_column(name: str) -> bool:
    return plain_name(name) in names.IDS


def lists_images(table: Table, options: ReadOptions) -> bool:
    """Whether it is clearly about images, unlike a list of classes or a training log."""
    if _image_bytes(table) or options.image_field in table.columns or is_template(options.image_field or "", table):
        return True
    listed = ((column, table.paths_in(column)) for column in table.columns)
    trusts_header = not _is_class_list(table)
    return any(
        any(map(names_image, some)) or (some and trusts_header and names.fits(names.IMAGE, name))
        for name, some in listed
    )


def _is_class_list(table: Table) -> bool:
    return names.CLASS_LIST.search(plain_name(paths.name(table.file.name))) is not None


def key_columns(table: Table) -> list[str]:
    """Those whose values may be the images' names without their extension."""
    first = [name for name in table.columns[:1] if "id" in plain_name(name)]
    return [name for name in dict.fromkeys([*first, *filter(is_id_column, table.columns)]) if table.paths_in(name)]


def has_named_keys(table: Table, options: ReadOptions) -> bool:
    keys = (value for column in key_columns(table) for value in table.paths_in(column))
    return any(options.images or as_integer(value) is None for value in keys)


def finds_images(table: Table, options: ReadOptions) -> bool:
    """A list of classes has numbers for keys too, and images are often called 1.jpg."""
    if _is_class_list(table):
        return False
    finder = TableFinder(options.images)
    with suppress(UsageError):  # The same names lie in several folders.
        return any(
            finder.search(table.file.url, table.paths_in(column))
            or finder.look_further(table, column, everywhere=has_named_keys(table, options))
            for column in key_columns(table)
        )
    return False


def holds_images(table: Table, column: str) -> bool:
    cells = table.values(column) if column in table.binary else []
    return column in table.binary and not (cells and all(isinstance(c, dict) and not c["bytes"] for c in cells))


def _columns_of_pictures(table: Table) -> list[str]:
    def is_image(cell: object) -> bool:
        return isinstance(cell, dict) or (isinstance(cell, bytes) and cell.startswith(tuple(IMAGE_STARTS)))

    return [name for name in table.binary if names.fits(names.IMAGE, name) or any(map(is_image, table.values(name)))]


def _image_bytes(table: Table) -> list[str]:
    found = _columns_of_pictures(table)
    return [x for x in found if names.fits(names.IMAGE, x)] or [x for x in found if not _is_mask_name(x)] or found


def _is_mask_name(name: str) -> bool:
    return names.fits(names.MASK, name)


def _candidates(table: Table, options: ReadOptions) -> list[list[str]]:
    """The columns that may name the image, in groups from the likeliest down."""
    columns = [name for name in table.columns if name != names.column_called(table.columns, options.mask_field or "")]
    listed = {column: found for column in columns if (found := table.paths_in(column))}
    files = [column for column, found in listed.items() if any(map(names_image, found))]
    bare = [column for column in listed if column not in files and not is_label_name(column)]
    groups = [
        [column for column in files if names.fits(names.IMAGE, column)],
        [column for column in files if not _is_mask_name(column)],
        [column for column in bare if names.fits(names.IMAGE, column)],
        [column for column in bare if is_id_column(column)],
        [column for column in bare[:1] if plain_name(column).endswith("id")],
        [column for column in bare if len(set(listed[column])) > len(listed[column]) // 2],
        bare[:1],
        files,
    ]
    likeliest = {column: rank for rank, group in reversed(list(enumerate(groups))) for column in group}
    return [own for rank, group in enumerate(groups) if (own := [x for x in group if likeliest[x] == rank])]


def image_column(tables: Sequence[Table], finder: TableFinder, options: ReadOptions) -> str:
    """A column, or a template of columns."""
    first = tables[0]
    if options.image_field:
        if is_template(options.image_field, first):
            return options.image_field
        if column := names.column_called(first.columns, options.image_field):
            return column
        raise names.no_such_column(first.file.url, "--image-field", options.image_field, first.columns)
    groups = _candidates(first, options)
    found = _image_bytes(first)
    for group in groups:
        if not found:  # A path and a file name may well lead to the same files.
            targets = {column: _targets(tables, column, finder) for column in reversed(group)}
            found = sorted({urls: name for name, urls in targets.items() if urls}.values(), key=group.index)
    likeliest = islice(chain.from_iterable(groups), 0 if found else 2)
    found = found or list(islice((column for column in likeliest if finder.look_further(first, column)), 1))
    if len(found) > 1:
        raise UsageError(
            f"{first.file.url}: several columns give images: {', '.join(found)}.\n"
            "Choose the sample's own with --image-field NAME. The others are packed with it."
        )
    if found:
        return found[0]
    likely = next(chain.from_iterable(groups), None)
    if likely and (lists_images(replace(first, columns=[likely]), options) or likely in key_columns(first)):
        raise finder.not_found(first.file.url, first.paths_in(likely))
    raise UsageError(
        f"{first.file.url}: no column names images that could be found. It has: {', '.join(first.columns[:30])}.\n"
        "Give the images' folder with --images, and their column with --image-field."
    )


def _targets(tables: Sequence[Table], column: str, finder: Finder) -> tuple[str | None, ...]:
    """Where the column's first few values lead, if it leads to files at all."""
    for table in spread(tables, _TRIED_TABLES):
        if locator := finder.search(table.file.url, table.paths_in(column)):
            return _urls(locator, table, column)
    return ()


def _urls(locator: Locator, table: Table, column: str) -> tuple[str | None, ...]:
    return tuple(locator.url_of(path_of(row.get(column)) or "") for row in table.sample[:4])


def find_pictures(
    tables: Sequence[Table], image: str, free: Mapping[str, Column], options: ReadOptions
) -> list[Picture]:
    """The columns of masks and further images. Their rules are added to the tables' locators."""
    first = tables[0]
    chosen = names.column_called(free, options.mask_field or "") if options.mask_field != names.NONE else None
    wants_masks = names.NONE not in (options.mask_field, options.masks)
    columns = []
    for name, column in free.items():
        is_mask = name == chosen or _is_mask_name(name)
        if is_mask and not wants_masks:
            continue
        if name in first.binary and (holds_images(first, name) or not first.paths_in(name)):
            is_picture = name in _columns_of_pictures(first) or name == chosen
        else:
            has_paths = name == chosen or 2 * sum(map(names_image, column.values)) > len(column.values)
            is_picture = has_paths and _locate(tables, image, column, options, is_mask=is_mask)
        if is_picture:
            columns.append(name)
    masks = [name for name in columns if _is_mask_name(name)]
    mask = chosen or next(iter(names.named(masks, MASK) or masks), None)
    return [
        Picture(name, MASK if name == mask else _member_name(name), name == mask or name in masks) for name in columns
    ]


def _member_name(column: str) -> str:
    name = plain_name(column)
    return f"field_{name}" if name == MASK else name


def _locate(tables: Sequence[Table], image: str, column: Column, options: ReadOptions, *, is_mask: bool) -> bool:
    """Whether the column leads to other files than the images. A mask's has to."""
    name, first = column.name, tables[0]
    values = sorted(filter(None, map(path_of, column.values)))
    # A table of local images may note where each came from.
    if not is_mask and any(map(paths.has_scheme, values)) != any(map(paths.has_scheme, first.paths_in(image))):
        return False
    beside = (plain_name(name), *[name] * name.isalnum(), f"{plain_name(name)}s", *_MASK_FOLDERS * is_mask)
    roots = [options.masks] if is_mask and options.masks else dict.fromkeys([options.images, None])
    finders = [Finder(root, beside=folders) for root in roots for folders in (beside, TABLE_FOLDERS)]
    for finder in finders:
        rules = (
            (table, finder.search(table.file.url, table.paths_in(name) or values))
            for table in spread(tables, _TRIED_TABLES)
        )
        found = next(((table, rule) for table, rule in rules if rule), None)
        if found and not _leads_to_the_images(*found, name, image):
            for table in tables:
                table.locators[name] = finder.settle(table.file.url, table.paths_in(name) or values)
            return True
    if is_mask and values:
        raise UsageError(
            f"{first.file.url}: the masks in the column {name}, such as {values[0]}, were not found.\n"
            f"Give their folder with --masks DIR, or keep the column as text with --mask-field {names.NONE}."
        )
    return False


def _leads_to_the_images(table: Table, rule: Locator, column: str, image: str) -> bool:
    own = table.locators.get(image)
    return own is not None and _urls(rule, table, column) == _urls(own, table, image)
