"""The contact sheet: a grid of pictures with their boxes, labels and captions."""

import io
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from shardwright.pipelines.inspection.findings import TILE_SIDE, Tile
from shardwright.pipelines.previews import Thumbnail, excerpt
from shardwright.pipelines.terminal import say
from shardwright.storage import paths, store_for
from shardwright.storage.errors import UsageError

_COLUMNS, _GAP, _LINE = 6, 12, 16
_TEXT, _SOFT, _WELL = "#1b222c", "#5b6675", "#eef0f3"
_MARK = "Software", "Shardwright contact sheet"
_Font = ImageFont.FreeTypeFont | ImageFont.ImageFont


def checked_target(location: str) -> str:
    """The sheet's URL. With a shell's wildcard after --sheet, that could be one of the user's images."""
    url = paths.normalise(location)
    if not url.lower().endswith(".png"):
        raise UsageError(f"--sheet {location}: give a file name that ends in .png.")
    entry = store_for(url).stat(url)
    if entry and (entry.is_dir or "\0".join(_MARK).encode() not in store_for(url).read(url, 0, 256)):
        raise UsageError(f"--sheet {location}: it exists, and is not an earlier contact sheet. Choose another name.")
    return url


def save(tiles: Sequence[Tile], url: str) -> None:
    if not tiles:
        say("There are no samples to draw, so no contact sheet was written.")
        return
    font, texts = _font(), list(map(_texts, tiles))
    width, height = TILE_SIDE + _GAP, TILE_SIDE + max(map(len, texts)) * _LINE + _GAP
    across = min(len(tiles), _COLUMNS)
    sheet = Image.new("RGB", (across * width + _GAP, -(-len(tiles) // across) * height + _GAP), "white")
    pen = ImageDraw.Draw(sheet)
    for number, (tile, lines) in enumerate(zip(tiles, texts)):
        left, top = _GAP + number % across * width, _GAP + number // across * height
        pen.rectangle((left, top, left + TILE_SIDE - 1, top + TILE_SIDE - 1), _WELL)
        if isinstance(tile.picture, str):
            pen.text((left + TILE_SIDE // 2, top + TILE_SIDE // 2), tile.picture, _SOFT, font, "mm")
        else:
            image = _with_boxes(tile.picture, font)
            sheet.paste(image, (left + (TILE_SIDE - image.width) // 2, top + (TILE_SIDE - image.height) // 2))
        for place, line in enumerate(lines):
            colour = _SOFT if place == len(lines) - 1 else _TEXT
            pen.text((left, top + TILE_SIDE + 3 + place * _LINE), _fitted(line, font), colour, font)
    out, marks = io.BytesIO(), PngImagePlugin.PngInfo()
    marks.add_text(*_MARK)
    sheet.save(out, "PNG", pnginfo=marks)
    store_for(url).put(url, out.getvalue())
    say(f"Contact sheet: {url}")


def _font() -> _Font:
    """Pillow's own font has little beyond ASCII."""
    try:
        return ImageFont.truetype("DejaVuSans.ttf", 12)
    except OSError:
        return ImageFont.load_default(12)


def _texts(tile: Tile) -> list[str]:
    sample = tile.sample
    name = ": ".join(filter(None, [sample.split, paths.name(sample.identity)]))
    return [excerpt(text, 80) for text in (", ".join(sample.labels), *sample.captions[:1], name) if text]


def _fitted(text: str, font: _Font) -> str:
    cuts = (text, *(text[:length] + "..." for length in reversed(range(len(text)))))
    return next(cut for cut in cuts if font.getlength(cut) <= TILE_SIDE)


def _with_boxes(picture: Thumbnail, font: _Font) -> Image.Image:
    scale = TILE_SIDE / max(picture.image.size)
    width, height = (max(round(side * scale), 1) for side in picture.image.size)
    # Much enlarged, a picture is clearer with its pixels left square.
    smoothing = Image.Resampling.NEAREST if scale >= 3 else Image.Resampling.BICUBIC
    image = picture.image.convert("RGB").resize((width, height), smoothing)
    pen = ImageDraw.Draw(image, "RGBA")
    for box in picture.boxes:
        left, top = box.left * (width - 1), box.top * (height - 1)
        pen.rectangle((left, top, box.right * (width - 1), box.bottom * (height - 1)), outline=box.colour, width=2)
        if box.is_named:
            label = excerpt(box.label, 20)
            pen.rectangle((left, top, left + font.getlength(label) + 4, top + _LINE - 2), "#000000aa")
            pen.text((left + 2, top), label, "white", font)
    return image
