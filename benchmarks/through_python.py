"""Run a command line's build through one of the Python interfaces.

through_python.py build|transforms INPUT [--option [VALUE] ...]
"""

import sys

from shardwright.pipelines import build
from shardwright.transforms.steps.options import READING

interface, source, *words = sys.argv[1:]
options = {
    word[2:].replace("-", "_").replace("from", "kind"): value.startswith("--") or value
    for word, value in zip(words, words[1:])  # noqa: RUF007
    if word.startswith("--")
}
out = options.pop("out")
if interface == "build":
    build(source, out, **options)
else:
    from shardwright.pipelines.local import local_pipeline
    from shardwright.transforms import ReadDataset, WriteDataset

    reading = {name: options.pop(name) for name in READING if name in options}
    with local_pipeline() as pipeline:
        pipeline | ReadDataset(source, **reading) | WriteDataset(out, **options)
