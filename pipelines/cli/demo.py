"""`shardwright demo`: a small labelled dataset, generated, built and verified."""

import json
import random
from pathlib import Path
from typing import Any

from click import command, option

from shardwright.storage.errors import UsageError

_SHAPES = {"circle": 64, "hexagon": 6, "square": 4, "triangle": 3}
_SAMPLES = 200
_SIDE = 96
_MANIFEST = "output.manifest"


@command()
@option("--out", "-o", metavar="OUT", default="shardwright-demo", help="Gets input/ and dataset/.")
def demo(out: str) -> None:
    """Draw a small labelled dataset, build it in all formats, and verify it."""
    from shardwright.formats.outputs import OUTPUT_FORMATS
    from shardwright.pipelines import api
    from shardwright.pipelines.cli import summary
    from shardwright.pipelines.cli.verify import verify_and_print
    from shardwright.pipelines.terminal import say
    from shardwright.storage import paths

    if paths.has_scheme(out):
        raise UsageError("The demo draws its images on the local disk. Give -o a local folder.")
    folder = Path(paths.normalise(out))
    draw_input(folder / "input")
    say(f"Drew {_SAMPLES} shapes and a Ground Truth manifest in {folder / 'input'}. One image is cut off on purpose.")
    options: dict[str, Any] = {"to": list(OUTPUT_FORMATS), "name": "shapes", "shard_size": 50}
    source = folder / "input"
    result = api.build(source / _MANIFEST, folder / "dataset", images=source / "images", progress=True, **options)
    print(summary.as_text(result), end="\n\n")
    verify_and_print(result.out)


def draw_input(folder: Path) -> None:
    chance = random.Random(0)
    files, lines = {}, []
    for number in range(_SAMPLES):
        label = chance.choices(range(len(_SHAPES)), weights=(4, 1, 3, 2))[0]
        shape = list(_SHAPES)[label]
        name = f"images/shape_{number:03d}.jpg"
        files[name] = _draw(_SHAPES[shape], chance)[: 500 if number == 13 else None]
        metadata = {"class-name": shape, "type": "groundtruth/image-classification", "human-annotated": "no"}
        lines.append(json.dumps({"source-ref": f"s3://demo/{name}", "shape": label, "shape-metadata": metadata}))
    files[_MANIFEST] = "\n".join([*lines, ""]).encode()
    (folder / "images").mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        if not (folder / name).exists():
            (folder / name).write_bytes(data)
        elif (folder / name).read_bytes() != data:
            raise UsageError(f"{folder / name} exists and is not the demo's. Give -o another folder.")


def _draw(sides: int, chance: random.Random) -> bytes:
    from PIL import Image, ImageDraw

    from shardwright.formats.images.decoding import encode

    image = Image.new("RGB", (_SIDE, _SIDE), tuple(chance.randrange(200, 256) for _ in range(3)))
    circle = chance.randrange(38, 58), chance.randrange(38, 58), chance.randrange(20, 36)
    colour = chance.randrange(200), chance.randrange(200), chance.randrange(200)
    ImageDraw.Draw(image).regular_polygon(circle, sides, chance.randrange(360), colour)
    return encode(image, "jpeg")
