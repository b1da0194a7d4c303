"""WebDataset tar shards."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.formats.containers import ustar
from shardwright.formats.containers.framing import damaged
from shardwright.formats.containers.tar import members_in
from shardwright.formats.dataset.description import Contents, Dataset, File
from shardwright.formats.members import MASK_MEMBER
from shardwright.formats.outputs import base, hugging_face
from shardwright.formats.outputs.base import Faces, Members, OffsetsFile, OutputFormat, SampleCounts, ShardName, Stored
from shardwright.formats.outputs.records import Records, RecordWriter
from shardwright.formats.sample import Numbers
from shardwright.storage import paths
from shardwright.storage.errors import DataError

_MOST_COLUMNS = 100


class TarWriter(RecordWriter):
    def begin_rows(self, rows: pa.Table) -> None:
        contents = self.contents
        self._keys = rows["key"].cast(pa.binary())
        texts: dict[bytes, list[bytes]] = {}
        if contents.label_kind == "single":
            texts[b"cls"] = [b"%d" % label for label in base.single_labels(rows).tolist()]
        if contents.has_json:
            texts[b"json"] = _descriptions(rows, contents)
        if contents.has_captions:
            firsts = (captions[0] if captions else "" for captions in base.values(rows, "captions"))
            texts[b"txt"] = [b"" if caption.isspace() else caption.encode() for caption in firsts]
        self._sizes = {contents.image_extension.encode(): rows["size"].to_numpy()}
        self._sizes |= {extension: np.fromiter(map(len, some), np.int64) for extension, some in texts.items()}
        lengths = {extension: _member_length(sizes) for extension, sizes in self._sizes.items()}
        # A column at a time: the image's header, then all that follows the image.
        pieces: list[Iterable[bytes]] = []
        for extension, sizes in self._sizes.items():
            header = ustar.header
            if extension == b"txt" and contents.lacks_captions:
                header, lengths[extension] = _header_unless_empty, lengths[extension] * (sizes > 0)
            pieces.append(map(header, base.utf8(self._names(extension)), sizes.tolist()))
            pieces += [texts[extension]] if extension in texts else []
            pieces.append(map(ustar.PADDING.__getitem__, (sizes % ustar.BLOCK).tolist()))
        self._headers, self._tails = list(pieces[0]), list(map(b"".join, zip(*pieces[1:])))
        self._lengths: list[int] = np.sum(list(lengths.values()), axis=0).tolist()
        self._member_lengths = lengths
        #: By row: each passed-through member's extension, offset in its sample and size.
        self._others: dict[int, list[tuple[bytes, int, int]]] = defaultdict(list)

    def footer(self) -> bytes:
        return ustar.END

    def _names(self, extension: bytes) -> pa.ChunkedArray:
        return pc.binary_join_element_wise(self._keys, extension, b".")

    def records(self, start: int, images: Sequence[bytes], members: list[Members] | None) -> Records:
        here = slice(start, start + len(images))
        tails = self._tails[here]
        for row, others in enumerate(members or (), start):
            key = self._keys[row].as_py()
            for extension, data in self._passed_through(key, others):
                header = ustar.header(key + b"." + extension, len(data))
                tails[row - start] += header + data + ustar.PADDING[len(data) % ustar.BLOCK]
                self._others[row].append((extension, self._lengths[row] + ustar.BLOCK, len(data)))
                self._lengths[row] += _member_length(len(data))
        buffers = [b""] * (3 * len(images))
        buffers[0::3], buffers[1::3], buffers[2::3] = self._headers[here], images, tails
        return buffers, self._lengths[here]

    def _passed_through(self, key: bytes, members: Members) -> Iterator[tuple[bytes, bytes]]:
        for text, data in members:
            extension = text.encode()
            # Readers' index files take names for ASCII and split them at spaces.
            is_plain = text.isascii() and text.isprintable() and " " not in text
            if extension in self._sizes or len(key) + len(extension) >= ustar.NAME_BYTES or not is_plain:
                raise DataError(
                    f"Sample {key.decode()} has a member .{text}, whose name is taken, too long, or not plain ASCII. "
                    f"Leave it out with --drop-field {shlex.quote(text)}."
                )
            yield extension, data

    def offset_lines(self, offsets: Numbers, lengths: Numbers) -> bytes:
        """DALI's index: each member's extension, the offset and size of its data, and its name."""
        words: list[Any] = []
        at = offsets + ustar.BLOCK
        for extension, sizes in self._sizes.items():
            member, taken = (
                [extension, _digits(at), _digits(sizes), self._names(extension)],
                self._member_lengths[extension],
            )
            words += (
                member if taken.all() else [pc.if_else(taken > 0, pc.binary_join_element_wise(*member, b" "), None)]
            )
            at = at + taken
        lines = base.utf8(pc.binary_join_element_wise(*words, b" ", null_handling="skip"))
        for row, others in self._others.items():
            for extension, within, size in others:
                name = self._keys[row].as_py() + b"." + extension
                lines[row] += b" %b %d %d %b" % (extension, offsets[row] + within, size, name)
        return b"\n".join([*lines, b""])


def _header_unless_empty(name: bytes, size: int) -> bytes:
    """open_clip skips a sample without .txt, but trains on an empty one."""
    return ustar.header(name, size) if size else b""


def _member_length(size: Any) -> Any:
    return ustar.BLOCK + size + -size % ustar.BLOCK


def _digits(numbers: Numbers) -> pa.Array:
    return pa.array(numbers).cast(pa.string()).view(pa.binary())


def _descriptions(rows: pa.Table, contents: Contents) -> list[bytes]:
    """Each sample's .json member. Its other fields are JSON already, and are joined on as they are."""
    annotations = map(msgspec.json.encode, _annotations(rows, contents))
    return [
        own if not fields else fields if own == b"{}" else b"%b,%b" % (own[:-1], fields[1:])
        for own, fields in zip(annotations, base.renamed_fields(rows["fields"], contents))
    ]


class _Box(msgspec.Struct, gc=False):
    label: int
    box: list[float]


def _annotations(rows: pa.Table, contents: Contents) -> Iterator[dict[str, Any]]:
    columns = (base.values(rows, name) for name in ("captions", "labels", "box_labels"))
    # A 32-bit float times 10**7 is exact in 64 bits, so numpy rounds as Python would.
    corners = iter(pc.list_flatten(rows["boxes"]).to_numpy().astype(np.float64).round(7).reshape(-1, 4).tolist())
    counts = (pc.fill_null(pc.list_value_length(rows["boxes"]), 0).to_numpy() // 4).tolist()
    for identity, count, captions, labels, box_labels in zip(
        base.changed_identities(rows).to_pylist(), counts, *columns
    ):
        description: dict[str, Any] = {} if identity is None else {"identity": identity}
        if contents.has_captions:
            description["caption"] = captions[0] if captions else ""
            if captions and len(captions) > 1:
                description["captions"] = captions
        if contents.label_kind in ("list", "boxes"):
            description["labels"] = labels or []
        if contents.label_kind == "boxes":
            description["boxes"] = list(map(_Box, box_labels or (), list(islice(corners, count))))
        yield description


def _target_in(description: bytes, name: str, contents: Contents) -> float:
    value = msgspec.json.decode(description or b"{}", type=dict).get(base.field_name(name, contents))
    return float(np.float32(np.nan if value is None else value))


def brace_pattern(shards: list[File]) -> str:
    """An appended dataset has gaps in its numbers."""
    stems, _, numbers = zip(*(shard.path.removesuffix(".tar").rpartition("-") for shard in shards))
    runs = [[number for _, number in run] for _, run in groupby(enumerate(numbers), lambda at: int(at[1]) - at[0])]
    ranges = [run[0] if len(run) == 1 else f"{{{run[0]}..{run[-1]}}}" for run in runs]
    return f"{stems[0]}-{ranges[0] if len(ranges) == 1 else '{' + ','.join(ranges) + '}'}.tar"


def _schema(contents: Contents) -> pa.Schema | None:
    """As Hugging Face datasets reads a sample. Left to itself it goes by the first five, and fails on a rare field."""
    own = {MASK_MEMBER: contents.mask, "cls": contents.label_kind == "single"}
    own |= {"txt": contents.has_captions, "json": contents.has_json}
    names = [contents.image_extension, *filter(own.get, own), *contents.member_names]
    types = {name: hugging_face.member_type(name) for name in names}
    if len(contents.member_names) > _MOST_COLUMNS or None in types.values():
        return None
    fields = [pa.field(x, types[x], metadata=hugging_face.CLASS_IDS if x == "cls" and own[x] else None) for x in types]
    return pa.schema([*fields, ("__key__", pa.string()), ("__url__", pa.string())])


class TarFormat(OutputFormat):
    name = "tar"
    has_json_member = True
    offsets_file = OffsetsFile(
        base.dali_index_path, slice(1, None, 4), lambda samples: b"v1.2 %d\n" % samples, ustar.BLOCK
    )
    trailer = ustar.END
    is_joinable = True
    writer = TarWriter

    def read_back(self, data: bytes, contents: Contents, name: str, offset: int) -> Stored:
        try:
            found = members_in(data, name)
        except DataError:  # Its message would count bytes from the start of the sample.
            raise damaged(name, offset, "the sample there has a broken tar header") from None
        try:
            key, _, _ = found[0].name.partition(".")
            members = {member.name.removeprefix(f"{key}."): member.data for member in found}
            image, labels = members.pop(contents.image_extension), []
            if contents.label_kind == "single":
                labels = [int(members.pop("cls"))]
            if contents.has_captions and ("txt" in members or not contents.lacks_captions):
                del members["txt"]
            description = members.pop("json") if contents.has_json else b""
            if contents.label_kind == "list":
                labels = list(map(int, msgspec.json.decode(description)["labels"]))
            elif contents.label_kind == "boxes":
                labels = [box["label"] for box in msgspec.json.decode(description)["boxes"]]
            target = _target_in(description, contents.target, contents) if contents.target else None
        except (LookupError, TypeError, ValueError, msgspec.DecodeError):
            raise damaged(name, offset, "a member of the sample there is missing or does not parse") from None
        if members and not all(member.name.startswith(f"{key}.") for member in found):
            raise damaged(name, offset, "the members there belong to more than one sample")
        return Stored(image, key, labels, list(members.items()), target)

    def shard_path(self, shard: ShardName) -> str:
        return f"tar/{shard.split}/{shard.dataset}-{shard.split}-{shard.digits(shard.number)}.tar"

    def side_files(self, dataset: Dataset, faces: Faces) -> dict[str, bytes]:
        """open_clip's sizes.json and the wids shard index, which both have to lie beside the shards.

        The card keeps Hugging Face datasets from taking them for data.
        """
        files = {f"tar/{hugging_face.CARD_FILE}": hugging_face.card(dataset, self.name, _schema(dataset.contents), {})}
        for name, split in dataset.splits.items():
            shards = {paths.name(shard.path): shard for shard in split.shards["tar"]}
            listed = [{"url": url, "nsamples": shard.samples, "filesize": shard.bytes} for url, shard in shards.items()]
            wids = {"__kind__": "wids-shard-index-v1", "wids_version": 1, "name": dataset.name, "shardlist": listed}
            files[f"tar/{name}/shardindex.json"] = msgspec.json.encode(wids)
            files[f"tar/{name}/sizes.json"] = msgspec.json.encode({url: shard.samples for url, shard in shards.items()})
        return files

    def usage(self, dataset: Dataset, folder: str, split: str) -> str:
        pattern = paths.join(folder, brace_pattern(dataset.splits[split].shards["tar"]))
        if pattern.startswith("s3://"):  # webdataset has no S3 client of its own.
            pattern = f"pipe:aws s3 cp {shlex.quote(pattern)} -"
        return f'webdataset.WebDataset({pattern!r}, shardshuffle=100).decode("pil")'

    def settle(self, contents: Contents, counts: SampleCounts) -> Contents:
        lacks_captions, names = counts.without_caption > 0, tuple(counts.member_names[: _MOST_COLUMNS + 1])
        return msgspec.structs.replace(contents, lacks_captions=lacks_captions, member_names=names)

    def overhead(self, contents: Contents, samples: int, caption_bytes: int) -> int:
        """Each member has a header and is padded, and a caption is in two of them."""
        members = 1 + (contents.label_kind == "single") + contents.has_json + contents.has_captions
        return samples * members * 7 * ustar.BLOCK // 4 + caption_bytes

    def can_mix(self, old: Contents, new: Contents) -> bool:
        members = attrgetter("label_kind", "target", "has_json", "has_captions", "lacks_captions", "image_extension")
        return members(old) == members(new) and bool(old.mask) == bool(new.mask)


FORMAT = TarFormat()
