#!/usr/bin/env python3
"""Every kind of input and the main options, on small images, where the cost per sample shows.

    shapes.py [CASE ...] [--samples 200000] [--through command,build,transforms]

Prints microseconds a sample for whole builds: by the command line, by build(), and by ReadDataset and WriteDataset.
One that stands out from the others is worth a profile.
"""

import argparse
import csv
import io
import json
import os
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measure import HERE, HOME, in_memory, require_samples, run, warm
from PIL import Image
from workloads import Jpegs, caption

CASES = {
    "deep-folders": "$IN/tree",
    "png-folders": "$IN/pngs",
    "many-manifests": "$IN/manifests --images $IN/tree",
    "csv": "$IN/plain.csv",
    "long-captions": "$IN/captions.jsonl --to tar",
    "coco-boxes": "$IN/coco.json --images $IN/tree",
    "csv-boxes": "$IN/boxes.csv",
    "masks": "$IN/masks.csv --to tar",
    "label-lists": "$IN/lists.jsonl",
    "regression": "$IN/plain.csv --label none --target score",
    "parquet": "$IN/images.parquet",
    "tar": "$IN/built --from tar --to tar",
    "tfrecord": "$IN/built --from tfrecord",
    "recordio": "$IN/built --from recordio --to recordio",
    "to-tar": "$IN/plain.csv --to tar",
    "to-parquet": "$IN/plain.csv --to parquet",
    "to-detection": "$IN/coco.json --images $IN/tree --features object-detection",
    "to-all": "$IN/plain.csv --to tfrecord,tar,recordio",
    "tiny-shards": "$IN/plain.csv --shard-size 100",
    "one-shard": "$IN/plain.csv --shards 1 --split none",
    "group-by": "$IN/plain.csv --group-by shop",
    "previous": "$IN/plain.csv --previous $IN/built",
    "copies": "$IN/twice.csv",
    "decode": "$IN/plain.csv --check decode",
    "near-duplicates": "$IN/plain.csv --near-duplicates",
}
INTERFACES = {
    "command": "shardwright build",
    "build": f"{sys.executable} {HERE}/through_python.py build",
    "transforms": f"{sys.executable} {HERE}/through_python.py transforms",
}


def write_inputs(root, count):
    chance = np.random.default_rng(7)
    jpegs = Jpegs(chance, 48, 48, 80)
    labels = [f"class {label}" for label in chance.zipf(1.3, count) % 1000]
    paths = [f"{label}/{n % 7}/batch {n % 3}/{n}.jpg" for n, label in enumerate(labels)]
    for n, path in enumerate(paths):
        png = io.BytesIO()
        Image.fromarray(chance.integers(0, 256, (20, 20), np.uint8)).save(png, "PNG", compress_level=0)
        for file, data in ((root / "tree" / path, jpegs(n)), (root / f"pngs/{n % 10}/{n}.png", png.getvalue())):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(data)
    rows = [(f"tree/{path}", label, n // 9, round(n / count, 3)) for n, (path, label) in enumerate(zip(paths, labels))]
    twice = [(f"{'./' * (n % 2)}{rows[n // 2][0]}", *rows[n // 2][1:], f"id{n}") for n in range(count)]
    boxes = [(rows[n // 3][0], f"thing {n % 80}", n % 9, 4, 30, 40) for n in range(3 * count)]
    (root / "masks").mkdir()
    for n in range(100):
        Image.fromarray(np.tri(48, k=n % 40, dtype=np.uint8)).save(root / f"masks/{n}.png")
    for name, header, lines in (
        ("plain", "file label shop score", rows),
        ("twice", "file label shop score id", twice),
        ("boxes", "file label xmin ymin xmax ymax", boxes),
        ("masks", "file mask", [(row[0], f"masks/{n % 100}.png") for n, row in enumerate(rows)]),
    ):
        with open(root / f"{name}.csv", "w", newline="") as file:
            csv.writer(file).writerows([header.split(), *lines])
    with open(root / "lists.jsonl", "w") as file:
        file.writelines(json.dumps({"file": row[0], "labels": [row[1], f"tag {row[2] % 50}"]}) + "\n" for row in rows)
    texts = [" ".join(caption(chance) for _ in range(30)) for _ in range(100)]
    with open(root / "captions.jsonl", "w") as file:
        file.writelines(
            json.dumps({"file": row[0], "caption": f"{n} {texts[n % 100]}"}) + "\n" for n, row in enumerate(rows)
        )
    (root / "manifests").mkdir()
    for start in range(0, count, 50):
        lines = (
            {"source-ref": f"s3://photos/{paths[n]}", "job": 0, "job-metadata": {"class-name": labels[n]}}
            for n in range(start, min(start + 50, count))
        )
        (root / f"manifests/{start}.manifest").write_text("".join(json.dumps(line) + "\n" for line in lines))
    coco = {
        "images": [{"id": n, "file_name": path, "width": 48, "height": 48} for n, path in enumerate(paths)],
        "annotations": [
            {"id": n, "image_id": n // 3, "category_id": n % 80, "bbox": [n % 9, 4, 20, 30]} for n in range(3 * count)
        ],
        "categories": [{"id": n, "name": f"thing {n}"} for n in range(80)],
    }
    (root / "coco.json").write_text(json.dumps(coco))
    pq.write_table(
        pa.table({"image": list(map(jpegs, range(count))), "label": labels}), root / "images.parquet", 20_000
    )
    run("shardwright build $IN/plain.csv -o $IN/built --to tfrecord,tar,recordio", IN=root)
    os.sync()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--samples", type=int, default=200_000)
    parser.add_argument("--through", type=lambda text: text.split(","), default=["command"])
    options = parser.parse_intermixed_args()
    root = HOME / f"shapes-{options.samples}"
    if not (root / "built" / "dataset.json").exists():
        write_inputs(root, options.samples)
    warm(root)
    for name in options.cases or CASES:
        for interface in options.through:
            with in_memory() as out:
                command = f"{INTERFACES[interface]} {CASES[name]} --out $OUT"
                seconds, peak = run(command, watch_memory=True, IN=root, OUT=out)
                require_samples(out, options.samples)
            each = seconds / options.samples * 1e6
            print(f"{name}, {interface}: {seconds:.1f} s, {each:.0f} µs each, {peak / 1e6:.0f} MB", flush=True)
