"""From an image's path as a manifest writes it to the place where the image lies.

On the launcher, `finder.settle(manifest, sampled_paths)` gives each manifest its Locator, and `finder.conclude()` the
notes to print. On a worker, `locator.attach(sample, written)` fills in one sample.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import compress, takewhile
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from shardwright.formats.images.check import BadImage
from shardwright.formats.inputs.errors import ImagesNotFound, images_not_found
from shardwright.formats.inputs.masks.pixels import are_masks
from shardwright.formats.inputs.reading.files import is_folder, is_image_name
from shardwright.formats.inputs.reading.side_by_side import side_by_side
from shardwright.formats.members import MASK, attach_picture
from shardwright.formats.sample import Reason, SampleRow, reject
from shardwright.formats.spread import spread
from shardwright.storage import paths, read_spans

#: Locator.drop for "all but the file name", which suits paths of uneven depth and a flat image folder.
ALL_FOLDERS = -1
#: The folders beside a table in which its images usually lie; the first is its own.
TABLE_FOLDERS = ("", "{table}", "{table}_images", "images")
_IN_TURN = 16
_PROBES, _FIRST_PROBES = 64, 4
_MAX_NAME_BYTES, _MAX_PATH_BYTES = 255, 3072
_EXTENSIONS = (".jpg", ".png", ".jpeg", ".JPEG", ".JPG", ".PNG", ".tif", ".tiff", ".webp", ".bmp", ".gif")
# A name that needs no tidying, unquoting or redacting.
_PLAIN_NAME = r"[^./\\?@%#:\x00][^/\\?@%#:\x00]*"
_PLAIN_PATH = re.compile(f"(?:{_PLAIN_NAME}/)*{_PLAIN_NAME}")
_WEB = ("http://", "https://")


def _parts(written: str) -> list[str]:
    """A path's root (`s3://bucket`, `C:`, or "" for a leading slash) is its first part."""
    written = written.removeprefix("file://")
    if not paths.has_scheme(written):
        parts = written.replace("\\", "/").split("/")
        return [part for index, part in enumerate(parts) if part != "." and (part or not index)]
    if written.startswith(_WEB):
        written = unquote(re.split("[?#]", written)[0])
    scheme, _, rest = written.partition("://")
    host, *parts = rest.split("/")
    return [f"{scheme}://{host}", *parts]


@dataclass(frozen=True)
class Locator:
    """One manifest's rule for finding its images."""

    #: --images, else the manifest's own folder.
    folder: str
    #: Nothing outside the folder may be read.
    confined: bool = False
    #: How many leading parts of each path are dropped.
    drop: int = 0
    #: Where paths lack their extension: those to try, likeliest first. See add_extensions.
    extensions: tuple[str, ...] = ()
    #: The folder is not the manifest's own but one beside it.
    nearby: bool = False
    #: Numeric ids get leading zeros up to this width, as the files have them. Spreadsheets drop those.
    digits: int = 0

    def resolve(self, written: str) -> tuple[str, str | None]:
        """SampleRow.path and SampleRow.written_path. Raises BadImage."""
        if self.digits and written.isdigit():
            written = written.zfill(self.digits)
        if len(written) > _MAX_NAME_BYTES // 4 and len(encoded := written.encode()) > _MAX_NAME_BYTES:
            if (shorter := paths.redact(written)) != written:
                return self.resolve(shorter)
            longest_name = max(map(len, re.split(rb"[/\\?]", encoded)))
            too_long = len(encoded) > _MAX_PATH_BYTES or longest_name > _MAX_NAME_BYTES
            if too_long and (self.confined or not paths.is_remote(written)):
                raise BadImage(Reason.MISSING, "its path is too long to name a file")
        if not self.drop and _PLAIN_PATH.fullmatch(written):
            return paths.join(self.folder, written), None
        written = paths.redact(written)
        parts = _parts(written)
        if not written or not parts:
            raise BadImage(Reason.NO_IMAGE, "its image path is empty")
        whole = "/".join(parts)
        if "\0" in whole:
            raise BadImage(Reason.UNSAFE_PATH, "its path holds a NUL character")
        if not self.confined:
            return self._as_written(whole), None
        kept = "/".join(parts[self.drop :])
        if not kept:
            raise BadImage(Reason.MISSING, f"nothing is left of its path once {self.drop} leading parts are dropped")
        if not self.drop:
            kept = kept.removeprefix(paths.join(self.folder, ""))
        if not paths.stays_inside(kept) or paths.has_scheme(kept):
            raise BadImage(Reason.UNSAFE_PATH, "its path leads outside the image folder")
        return paths.join(self.folder, kept), (written if written.startswith(_WEB) else whole) if self.drop else None

    def _as_written(self, path: str) -> str:
        if paths.is_remote(path):
            return path
        if paths.has_scheme(path):
            raise BadImage(Reason.MISSING, "it is a URL, and those are not fetched; download it and give --images")
        if path.startswith("/"):
            return posixpath.normpath(path)
        scheme, separator, folder = self.folder.rpartition("://")
        return scheme + separator + posixpath.normpath(paths.join(folder, path))

    def attach(self, sample: SampleRow, written: str) -> SampleRow:
        """Say where the sample's image lies, or make it a reject."""
        try:
            sample.path, sample.written_path = self.resolve(written)
        except BadImage as bad:
            sample.reason, sample.detail = bad.reason.value, bad.detail
        return sample

    def attach_mask(self, sample: SampleRow, written: str) -> None:
        try:
            attach_picture(sample, MASK, self.resolve(written)[0], is_mask=True)
        except BadImage as bad:
            reject(sample, bad.reason, f"its mask: {bad.detail}")

    def url_of(self, written: str) -> str | None:
        """None for a path that cannot lead to a file."""
        return self.attach(SampleRow("", "", ""), written).path

    def with_extension(self, written: str) -> str:
        """Where a file lies, with the likeliest extension if its path has none. Raises BadImage."""
        url = self.resolve(written)[0]
        return url + self.extensions[0] if self.extensions and not is_image_name(url) else url

    def plain_columns(self, written: Sequence[str]) -> dict[str, Any] | None:
        """identity, path and written_path of many rows at once. None unless all are plain paths below one prefix.

        For 500,000 thumbnails it saves 1.1 s of CPU against resolve(), which is 7% of the build.
        """
        first = self.attach(SampleRow("", "", ""), written[0])
        if first.path is None or self.extensions:
            return None
        # What resolve() did to the first path: it swapped one prefix for another.
        folder = paths.join(self.folder, "")
        if not self.confined and first.path == written[0]:
            folder = _parts(written[0])[0] + "/"
        rest = first.path.removeprefix(folder)
        prefix = written[0].removesuffix(rest)
        if prefix + rest != written[0] or (self.drop and first.written_path != written[0]) or "?" in prefix:
            return None
        if paths.redact(prefix) != prefix or "\\" in prefix or folder + rest != first.path:
            return None
        column = pa.array(written, pa.string())
        pattern = _PLAIN_NAME if self.drop == ALL_FOLDERS else _PLAIN_PATH.pattern
        if (
            pc.max(pc.binary_length(column)).as_py() > _MAX_NAME_BYTES
            or not pc.all(pc.match_substring_regex(column, rf"^\Q{prefix}\E{pattern}$")).as_py()
        ):
            return None
        path = pc.binary_replace_slice(column, 0, len(prefix.encode()), folder)
        return {"identity": column, "path": path, "written_path": column if self.drop else None}

    def add_extensions(self, samples: Sequence[SampleRow]) -> None:
        """Complete paths that lack their extension. Each is looked up, since one folder may mix formats."""
        if not self.extensions:
            return
        waiting = [sample for sample in samples if sample.path and not is_image_name(sample.path)]
        for extension in self.extensions:
            found = _exist([f"{sample.path}{extension}" for sample in waiting])
            for sample, exists in zip(waiting, found):
                if exists:
                    sample.path = f"{sample.path}{extension}"
            waiting = [sample for sample, exists in zip(waiting, found) if not exists]


def _exist(urls: Sequence[str]) -> list[bool]:
    asked = [url for url in urls if len(paths.name(url).encode()) <= _MAX_NAME_BYTES]
    heads = read_spans([(url, 0, 1, 0) for url in asked]) if asked else ()
    found = {url for url, head in zip(asked, heads) if head is not None}
    return [url in found for url in urls]


class Finder:
    """Settles the Locators of one build. It remembers what it has seen, so many small manifests cost few requests."""

    def __init__(self, images: str | None, *, beside: Sequence[str] = ()) -> None:
        """A table may leave out its images' extensions and their folder. beside: where to try, as in TABLE_FOLDERS."""
        self._images, self._beside = images, beside
        self._buckets: dict[str, None] = {}
        self._added: dict[str, str] = {}
        self._is_folder = cache(is_folder)
        self._latest: Locator | None = None
        self._proven: dict[Locator, None] = {}
        self._notes: dict[tuple[int, str], str] = {}
        self._failure: ImagesNotFound | None = None

    def settle(self, manifest: str, written: Sequence[str]) -> Locator:
        """The rule for a manifest, from paths sampled all over it. Whether any image was found is for conclude()."""
        return self._settle_on(self._find(manifest, written), manifest, written)

    def settle_many(self, written: Mapping[str, Sequence[str]]) -> dict[str, Locator]:
        """settle() by manifest. Of many, all but the first are looked into side by side, knowing only its rule."""
        alone = list(written)[: 1 if len(written) > _IN_TURN else None]
        settled = {manifest: self.settle(manifest, written[manifest]) for manifest in alone}
        rest = list(written)[len(alone) :]
        for manifest, found in zip(rest, side_by_side(lambda manifest: self._find(manifest, written[manifest]), rest)):
            settled[manifest] = self._settle_on(found, manifest, written[manifest])
        return settled

    def _find(self, manifest: str, written: Sequence[str]) -> Locator | None:
        return self._as_before(manifest, written) or self.search(manifest, written, trusting=True)

    def _settle_on(self, locator: Locator | None, manifest: str, written: Sequence[str]) -> Locator:
        if locator:
            self._accept(locator, written)
            return locator
        # A small manifest may have lost all its images. They are listed as missing, if other manifests find theirs.
        if any(written):
            self._failure = self._failure or self.not_found(manifest, written)
        rules = self._rules(manifest, written)
        fallback = next((rule for rule in rules if written and rule.url_of(written[0])), rules[0])
        return next((known for known in self._proven if known.folder == fallback.folder), fallback)

    def _as_before(self, manifest: str, written: Sequence[str]) -> Locator | None:
        """The latest manifest's rule, if no longer path can exist and it finds a few of the images."""
        if not (rule := self._latest):
            return None
        sorts = {(*(parts := _parts(path))[: rule.drop], len(parts), is_image_name(path)): path for path in written}
        probes = [*sorts.values(), *spread(written, _FIRST_PROBES)]
        longer = takewhile(replace(rule, extensions=()).__ne__, self._rules(manifest, probes))
        if any(self._target(other, path) for other in longer for path in sorts.values()):
            return None
        return rule if self.search(manifest, probes, trusting=True) == rule else None

    def search(self, manifest: str, written: Sequence[str], *, trusting: bool = False) -> Locator | None:
        """The rule that finds the most of these images, or None if no rule finds one."""
        written = spread([path for path in dict.fromkeys(written) if path], _PROBES)
        rules = self._rules(manifest, written)
        if not self._images and any(paths.is_remote(path) for path in written):
            return rules[0]
        targets = {rule: urls for rule in rules if any(urls := [self._target(rule, path) for path in written])}
        if trusting and len(targets) == 1 and (only := next(iter(targets))) in self._proven:
            return only
        bare = bool(self._beside) and not all(map(is_image_name, written))
        for extension in ("", *_EXTENSIONS) if bare else ("",):
            if rule := _best_rule(targets, extension):
                first = _past_masks(list(filter(None, targets[rule])), extension)
                return replace(rule, extensions=tuple(dict.fromkeys((first, "", *_EXTENSIONS)))) if bare else rule
        return None

    def _accept(self, locator: Locator, written: Sequence[str]) -> None:
        self._proven[locator], self._latest = None, locator
        for path in written:
            url = locator.url_of(path)
            if url and (locator.confined or locator.extensions or locator.nearby):
                ending = locator.extensions[0] if locator.extensions and not is_image_name(path) else ""
                how = {0: "", ALL_FOLDERS: " by file name alone", 1: " with 1 leading part dropped"}.get(
                    locator.drop, f" with {locator.drop} leading parts dropped"
                )
                note = f"Images are found{how}: {paths.redact(path)} is {url}{ending}."
                self._notes.setdefault((locator.drop, ending), note)
                return
            if url and paths.is_remote(path):
                self._buckets[_parts(url)[0]] = None
                note = f"Images are read from {_parts(url)[0]}, as written; --images names a copy elsewhere."
                self._notes.setdefault((0, "remote"), note)
                return

    def add_folder(self, manifest: str, folder: str) -> None:
        """Look for this manifest's images there, and not in the usual places."""
        self._added[manifest] = folder

    def conclude(self) -> list[str]:
        """What was chosen, to be printed. Raises ImagesNotFound if no manifest found any image."""
        if self._failure and not self._proven:
            raise self._failure
        return list(self._notes.values())

    def image_folders(self) -> list[str]:
        """With the buckets of images that are read as written."""
        folders = (locator.folder for locator in self._proven if locator.confined or locator.nearby)
        return list(dict.fromkeys([*folders, *self._buckets]))

    def not_found(self, manifest: str, written: Sequence[str]) -> ImagesNotFound:
        """The error for a manifest none of whose sampled images was found."""
        example = paths.redact(next(filter(None, written), ""))
        if not self._images and paths.has_scheme(example.removeprefix("file://")):
            return ImagesNotFound(
                f"{manifest}: its images are URLs, such as {example}, and those are not fetched.\n"
                "Download them, for instance with img2dataset, and give their folder with --images."
            )
        tried = dict.fromkeys(rule.url_of(example) for rule in self._rules(manifest, [example]))
        advice = "Give the folder that holds the images with --images."
        return images_not_found(manifest, example, list(filter(None, tried)), advice)

    def _rules(self, manifest: str, written: Sequence[str]) -> list[Locator]:
        """From the longest paths to the shortest."""
        if not self._images:
            folder, stem = paths.parent(manifest), paths.name(manifest).partition(".")[0]
            usual = (name and paths.join(folder, name.replace("{table}", stem)) for name in self._beside or [""])
            urls = [self._added[manifest]] if manifest in self._added else usual
            found = [Locator(url or folder, nearby=bool(url)) for url in urls if not url or self._is_folder(url)]
            return found or [Locator(folder)]
        depths = {len(_parts(paths.redact(path)[:_MAX_PATH_BYTES])) for path in written}
        drops = list(range(max(depths | {1})))
        if len(depths) > 1:
            drops.append(ALL_FOLDERS)
        return [Locator(self._images, True, drop) for drop in drops]

    def _target(self, rule: Locator, written: str) -> str | None:
        """Where a rule would look, unless the first folder on the way there is already known not to exist."""
        url = rule.url_of(written)
        if url and rule.confined:
            first, slash, _ = url[len(paths.join(rule.folder, "")) :].partition("/")
            if slash and not self._is_folder(paths.join(rule.folder, first)):
                return None
        return url


def _past_masks(stems: Sequence[str], extension: str) -> str:
    """The images' extension, given the first that was found. 1.png may be the mask of 1.tif."""
    if extension in ("", ".jpg"):
        return extension
    probes = [(stem, other) for stem in spread(stems, _FIRST_PROBES) for other in _EXTENSIONS]
    found = defaultdict(list)
    for stem, other in compress(probes, _exist([stem + other for stem, other in probes])):
        found[other].append(stem + other)
    if len(found) < 2 or extension not in found or not are_masks(found[extension]):
        return extension
    return next((other for other, urls in found.items() if not are_masks(urls)), extension)


def _best_rule(targets: dict[Locator, list[str | None]], extension: str) -> Locator | None:
    best, best_hits = None, set[int]()
    for rule, urls in targets.items():
        probes = [(index, url + extension) for index, url in enumerate(urls) if url]
        # With only one rule to choose from, finding a few images is enough.
        if len(targets) == 1 and any(_exist([url for _, url in spread(probes, _FIRST_PROBES)])):
            return rule
        hits = {index for (index, _), found in zip(probes, _exist([url for _, url in probes])) if found}
        # If a shorter path finds another file for the same image, the longer one is right, however many it misses.
        if len(hits) > len(best_hits) and not (best and any(urls[i] != targets[best][i] for i in hits & best_hits)):
            best, best_hits = rule, hits
        if len(best_hits) == len(urls):
            break
    return best
