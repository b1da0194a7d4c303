"""Splits of a finished build. Opening them reads dataset.json alone; index files are read when first needed."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

import pyarrow as pa

from shardwright.formats.dataset import stored
from shardwright.formats.dataset.description import Dataset
from shardwright.formats.images.check import fingerprint_of
from shardwright.formats.members import hash_members
from shardwright.formats.outputs import output_format
from shardwright.formats.outputs.base import Stored
from shardwright.formats.split_names import split_named, usual_split
from shardwright.loader.ranks import Rank, share_of
from shardwright.loader.shared_rows import SharedRows
from shardwright.loader.source import Place, Row
from shardwright.storage import paths
from shardwright.storage.errors import DataError, UsageError

_ANNOTATIONS = ("key", "label", "labels", "boxes", "box_labels", "box_aspect", "captions", "fields", "target")
_PLACE = ("shard", "offset", "length")


class BuiltSplit:
    #: What to do about an image that does not decode.
    advice = "Build with --check decode to leave such images out."

    def __init__(
        self, folder: str, dataset: Dataset, split: str | Sequence[str], format_name: str | None, rank: Rank, seed: int
    ) -> None:
        """Several splits are read as one, in the order given."""
        splits = [dataset.splits[name] for name in _names_in(dataset, split_list(split), folder)]
        self._format = format_name or dataset.formats[0]
        if self._format not in dataset.formats:
            raise UsageError(f"{folder} has no {self._format} shards. It was built --to {','.join(dataset.formats)}.")
        self._folder, self.contents = folder, dataset.contents
        self.shards = [shard for found in splits for shard in found.shards[self._format]]
        firsts = accumulate((len(found.shards[self._format]) for found in splits), initial=0)
        #: Each index file, with the place in self.shards of its split's first shard.
        self._index = [(file, first) for found, first in zip(splits, firsts) for file in found.index]
        self.urls = [paths.join(folder, shard.path) for shard in self.shards]
        self.classes = {int(number): name for number, name in dataset.classes.items()}
        samples = sum(found.samples for found in splits)
        #: Positions in the splits.
        self.own, self.repeated = share_of(samples, rank, seed, is_shuffled=dataset.settings["shuffle"])
        self._starts = [0, *accumulate(file.samples for file, _ in self._index)]
        self._rows = SharedRows(len(self._index))

    def __len__(self) -> int:
        return len(self.own) + len(self.repeated)

    def locate(self, position: int) -> Place:
        row = self.row(self.own[position] if position < len(self.own) else self.repeated[0])
        url, members = self.urls[row["shard"]], row.get("members")
        more = [(url, member["offset"], member["length"], 0) for member in members] if members else ()
        return Place(row, (url, row["offset"], row["length"], 0), more)

    def unpack(self, place: Place, data: bytes | None, *more: bytes | None) -> Stored:
        """The sample in the bytes that were read from its place. None: the file is missing. Raises DataError."""
        sample = stored.sample_in(place.span, data, self._format, self.contents)
        # Only TFRecord has a checksum, and a folder can be built anew under a running job.
        if fingerprint_of(sample.image) != place.row["fingerprint"]:
            raise self._mismatch(place, "the image")
        if more:
            sample.members = [(member["name"], found or b"") for member, found in zip(place.row["members"], more)]
            if hash_members(sample.members) != place.row["members_hash"]:
                raise self._mismatch(place, "the mask or another member")
        return sample

    def _mismatch(self, place: Place, what: str) -> DataError:
        return DataError(
            f"{place}: {what} of sample {place.row['key']} does not match the index. The file is damaged, or "
            f"was replaced after the dataset was opened. Run `shardwright verify {self._folder}`."
        )

    def row(self, position_in_split: int) -> Row:
        part = bisect_right(self._starts, position_in_split) - 1
        row: Row = self._rows.row(part, position_in_split - self._starts[part], self._decode)
        return row

    def _decode(self, part: int) -> pa.Array:
        file, first_shard = self._index[part]
        names = {name: name for name in _ANNOTATIONS}
        names |= zip(stored.place_columns(self._format), _PLACE)
        if output_format(self._format).is_columnar:
            names |= {stored.members_column(self._format): "members", "members_hash": "members_hash"}
        rows = stored.read_index_part(paths.join(self._folder, file.path), file, [*names, *stored.FINGERPRINT_COLUMNS])
        kept = rows.select(list(names)).rename_columns(list(names.values()))
        kept = kept.drop_columns("shard").append_column("shard", pa.array(kept["shard"].to_numpy() + first_shard))
        kept = kept.append_column("fingerprint", stored.stored_fingerprints(rows))
        filled = [name for name in kept.column_names if kept[name].null_count < len(kept)]
        return kept.select(filled).to_struct_array().combine_chunks()


def split_list(split: str | Sequence[str]) -> list[str]:
    return split.split(",") if isinstance(split, str) else list(map(str, split))


def _names_in(dataset: Dataset, wanted: list[str], folder: str) -> list[str]:
    names = [name if name in dataset.splits else usual_split(split_named(name) or "") for name in wanted]
    for given, name in zip(wanted, names):
        if name not in dataset.splits:
            raise UsageError(f"{folder} has no split {given!r}. It has {', '.join(dataset.splits)}.")
    if not names or len(set(names)) < len(names):
        raise UsageError(
            f"split={wanted!r}: name one or more splits, each once. {folder} has {', '.join(dataset.splits)}."
        )
    return names
