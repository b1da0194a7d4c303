"""The report's pictures, and the sizes of some more images, within a budget that a build does not notice."""

from base64 import b64encode
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain, zip_longest
from typing import NamedTuple

from shardwright.formats.dataset.description import Dataset
from shardwright.formats.images import decoding
from shardwright.formats.images.check import BadImage
from shardwright.formats.spread import spread
from shardwright.pipelines.index_heads import IndexHead
from shardwright.pipelines.previews import Box, Preview, thumbnail
from shardwright.pipelines.report import charts
from shardwright.storage.round_trips import threads_for

_SIDE, _QUALITY = 176, 75
_FEWEST, _MOST_SHOWN, _MOST_MEASURED = 6, 24, 48
# Work is counted in bytes of JPEG to decode, of which a core does about 100 million a second.
_LEAST_WORK, _MOST_WORK, _BUILD_BYTES_PER_WORK = 1_600_000, 40_000_000, 2400
_WORK_PER_JPEG_PIXEL, _WORK_PER_OTHER_PIXEL = 0.1, 1.5
# Pictures this small are enlarged on the page, where JPEG's smears would show.
_TINY_SIDE = 64
TOO_LARGE = "too large to preview"

#: A row of an index file.
_Pick = tuple[IndexHead, int]


class Budget:
    """The number of images to read depends on the build's size. Fixed limits cap the bytes read and decoded."""

    def __init__(self, image_bytes: int, samples: int) -> None:
        work = min(max(image_bytes // _BUILD_BYTES_PER_WORK, _LEAST_WORK), _MOST_WORK // 2)
        affordable = max(work * samples // image_bytes // _FEWEST, 1) * _FEWEST
        self.shown, self.measured = min(affordable, _MOST_SHOWN), min(4 * affordable, _MOST_MEASURED)
        self._left = {"reading": 2.0 * _MOST_WORK, "decoding": 1.0 * _MOST_WORK}

    def allows(self, kind: str, amount: float) -> bool:
        if is_allowed := amount <= self._left[kind]:
            self._left[kind] -= amount
        return is_allowed


class Picture(NamedTuple):
    url: str
    width: int
    height: int
    is_tiny: bool
    boxes: list[Box]


class Card(NamedTuple):
    sample: Preview
    #: The picture, or why there is none.
    picture: Picture | str


class Gallery(NamedTuple):
    cards: list[Card]
    #: How many images had their pixel size read, a histogram of their shorter sides, and the commonest sizes.
    measured: int
    shorter_sides: list[charts.Bar]
    commonest: list[tuple[tuple[int, int], int]]

    @property
    def are_small(self) -> bool:
        """Whether every picture fits a smaller card."""
        return all(isinstance(picture, str) or max(picture.width, picture.height) <= 100 for _, picture in self.cards)


def gallery_of(dataset: Dataset, heads: Mapping[str, Sequence[IndexHead]], budget: Budget) -> Gallery:
    total = sum(dataset.splits[name].samples for name in heads)
    by_split = [
        _picks(some, -(-budget.measured * dataset.splits[name].samples // total), dataset.settings["shuffle"])
        for name, some in heads.items()
    ]
    in_turns = [pick for turn in zip_longest(*by_split) for pick in turn if pick]
    rows: dict[IndexHead, list[int]] = defaultdict(list)
    for head, row in chain(*by_split):
        rows[head].append(row)
    sizes = {head: head.read(["size"], max(some) + 1)["size"] for head, some in rows.items()}
    fetched = {(head, row) for head, row in in_turns if budget.allows("reading", sizes[head][row].as_py())}
    shown = set(spread([pick for pick in chain(*by_split) if pick in fetched] or in_turns, budget.shown))

    to_read = {head: [row for row in some if (head, row) in fetched] for head, some in rows.items()}
    with threads_for(next(iter(rows)).url) as threads:
        images = threads.map(lambda head, some: list(head.images(some)) if some else [], rows, to_read.values())

    cards: list[Card] = []
    measured: list[tuple[int, int]] = []
    for (head, some), found in zip(rows.items(), images):
        to_show = [row for row in some if (head, row) in shown]
        samples = dict(zip(to_show, head.previews(to_show))) if to_show else {}
        for row, data in zip(to_read[head], found):
            with suppress(BadImage):
                measured.append(decoding.stored_size(data))
            if sample := samples.pop(row, None):
                cards.append(Card(sample, picture_of(sample, data, budget)))
        cards += [Card(sample, TOO_LARGE) for sample in samples.values()]
    return Gallery(cards, len(measured), charts.shorter_sides(measured), Counter(measured).most_common(3))


def _picks(heads: Sequence[IndexHead], count: int, is_shuffled: bool) -> list[_Pick]:
    """In a shuffled split, consecutive rows are a random sample and take only one read."""
    if is_shuffled:
        return [(head, row) for head in heads for row in range(min(head.rows, count))][:count]
    return spread([(head, row) for head in heads for row in spread(range(head.rows), count)], count)


def picture_of(sample: Preview, data: bytes, budget: Budget) -> Picture | str:
    try:
        width, height = decoding.stored_size(data)
        per_pixel = _WORK_PER_JPEG_PIXEL if data.startswith(b"\xff\xd8") else _WORK_PER_OTHER_PIXEL
        if not budget.allows("decoding", len(data) + width * height * per_pixel):
            return TOO_LARGE
        image, boxes = thumbnail(sample, data, _SIDE)
        is_tiny = max(image.size) <= _TINY_SIDE
        image_format = "png" if is_tiny else "jpeg"
        content = b64encode(decoding.encode(image, image_format, _QUALITY)).decode()
    except BadImage:
        return "does not decode"
    return Picture(f"data:image/{image_format};base64,{content}", image.width, image.height, is_tiny, boxes)
