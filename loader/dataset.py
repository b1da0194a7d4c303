"""The map-style dataset."""

import math
import operator
import os
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, starmap
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from shardwright.formats.dataset.description import DATASET_FILE, find_dataset
from shardwright.formats.images import decoding, masks
from shardwright.formats.images.check import BadImage
from shardwright.formats.members import MASK, MASK_MEMBER
from shardwright.formats.outputs.base import UNLABELLED, Stored
from shardwright.formats.sample import decode_fields
from shardwright.formats.split_names import TRAIN, split_named
from shardwright.loader.built import BuiltSplit, split_list
from shardwright.loader.laion import LaionFolder, find_indexes
from shardwright.loader.ranks import find_rank
from shardwright.loader.source import Place, read_span
from shardwright.storage import paths, read_spans
from shardwright.storage.errors import DataError, UsageError

NO_CAPTION = "an image"
Item = dict[str, Any]
_READ_AHEAD = 64


class Dataset:
    """One rank's share of a build's splits, or of an unconverted LAION folder, by position.

    Items are dicts with `image` (upright, RGB), `captions`, `label` (-1: none) and `key`, and where the data has them
    `labels`, `boxes` with `box_labels`, `mask`, `target`, `fields` and `members`. All ranks have one length and
    together cover every sample, so a DistributedSampler must not be put on top.

    Args:
        path: A local folder, s3:// or gs://.
        split: One, or several that are read one after the other: ["fold0", "fold1"] or "fold0,fold1".
        rank, world_size: By default those of torch.distributed if it is initialised, else 0 and 1.
        seed: Chooses the samples that are repeated to make the lengths equal.
        transform: Applied to each image.
        shorter_side: Larger images are reduced to this, which for JPEG is quicker than decoding and then resizing.
        samples_per_file: LAION folders only: every file is cut or padded to this many samples.
        format: Which shards of a build are read. By default those of the first format it was built with.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        split: str | Sequence[str] = TRAIN,
        rank: int | None = None,
        world_size: int | None = None,
        *,
        seed: int = 0,
        transform: Callable[[Image.Image], Any] | None = None,
        shorter_side: int | None = None,
        samples_per_file: int | None = None,
        format: str | None = None,
    ) -> None:
        for name, value in (("shorter_side", shorter_side), ("samples_per_file", samples_per_file)):
            if value is not None and value < 1:
                raise UsageError(f"{name}={value}: give 1 or more.")
        folder, own_rank = paths.normalise(path), find_rank(rank, world_size)
        self._source: BuiltSplit | LaionFolder
        if dataset := find_dataset(folder):
            if samples_per_file:
                raise UsageError(f"{folder} is a build, and samples_per_file is for LAION folders. Leave it out.")
            self._source = BuiltSplit(folder, dataset, split, format, own_rank, seed)
        elif indexes := find_indexes(folder):
            if list(map(split_named, split_list(split))) != [TRAIN] or format:
                raise UsageError(f"{folder} is a LAION folder, with no format or split but train. A build makes them.")
            self._source = LaionFolder(indexes, own_rank, seed, samples_per_file)
        else:
            raise DataError(
                f"{folder} has no {DATASET_FILE} and no split_N.json. Give a build's OUT or a LAION folder."
            )
        self.rank, self.world_size = own_rank.number, own_rank.world_size
        #: Names by id.
        self.classes = self._source.classes
        self.transform, self._shorter_side, self._length = transform, shorter_side, len(self._source)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, position: int) -> Item:
        place = self._locate(position)
        return self._item(place, self._source.unpack(place, read_span(place.span), *map(read_span, place.more)))

    def __getitems__(self, positions: Sequence[int]) -> list[Item]:
        """torch's DataLoader asks for a batch by this name. An object store gets its requests all at once."""
        return list(starmap(self._item, self._read(positions)))

    def __iter__(self) -> Iterator[Item]:
        positions = range(self._length)
        for start in positions[::_READ_AHEAD]:
            yield from starmap(self._item, self._read(positions[start : start + _READ_AHEAD]))

    def _locate(self, position: int) -> Place:
        if not -self._length <= (position := operator.index(position)) < self._length:
            raise IndexError(f"There is no sample {position}: rank {self.rank} has {self._length}.")
        return self._source.locate(position % self._length)

    def _read(self, positions: Sequence[int]) -> Iterator[tuple[Place, Stored]]:
        places = list(map(self._locate, positions))
        found = read_spans([span for place in places for span in (place.span, *place.more)])
        return ((place, self._source.unpack(place, *islice(found, 1 + len(place.more)))) for place in places)

    def _item(self, place: Place, sample: Stored) -> Item:
        row, contents = place.row, self._source.contents
        try:
            picture = decoding.decode_rgb(sample.image, self._shorter_side)
        except BadImage as bad:
            cause = f"the image of {row['key']} does not decode: {bad.detail}"
            raise DataError(f"{place}: {cause}. {self._source.advice}") from None
        image, label = picture.image, row.get("label")
        item = {
            "image": self.transform(image) if self.transform else image,
            "captions": row.get("captions") or [NO_CAPTION],
            "label": UNLABELLED if label is None else label,
            "key": row["key"],
        }
        if contents.label_kind in ("list", "boxes"):
            item["labels"] = row.get("labels") or []
        if contents.label_kind == "boxes":
            boxes = decoding.upright_boxes(row.get("boxes") or [], row.get("box_aspect"), picture)
            item |= {"boxes": np.array(boxes, np.float32).reshape(-1, 4), "box_labels": row.get("box_labels") or []}
        if row.get("fields"):
            item["fields"] = decode_fields(row["fields"])
        if contents.target:
            item["target"] = math.nan if row.get("target") is None else row["target"]
        if members := sample.members and dict(sample.members):
            if contents.mask and (mask := members.pop(MASK_MEMBER, None)):
                item[MASK] = _mask(place, mask, image.size)
            if members:
                item["members"] = members
        return item


def _mask(place: Place, data: bytes, size: tuple[int, int]) -> NDArray[Any]:
    try:
        return masks.mask_values(data, size)
    except BadImage as bad:
        raise DataError(f"{place}: the mask of {place.row['key']} is damaged: {bad.detail}.") from None
