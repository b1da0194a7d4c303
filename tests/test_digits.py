"""The worked example in docs/, run as its docstring says."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.building import described

pytestmark = pytest.mark.slow

DOCS = Path(__file__).parents[1] / "docs"


def test_a_model_learns_digits_from_our_tfrecords(tmp_path):
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    command = [sys.executable, DOCS / "digits.py", tmp_path]
    run = subprocess.run(command, capture_output=True, text=True, env=variables, timeout=300)
    assert run.returncode == 0, run.stderr
    right, tested = map(int, re.search(r"Test accuracy: \S+ \((\d+) of (\d+)\)", run.stdout).groups())
    dataset = described(tmp_path / "dataset")
    assert (dataset["inputs"], dataset["rejects"]["total"], len(dataset["classes"])) == (1797, 0, 10)
    assert tested == dataset["splits"]["test"]["samples"] == 180
    assert right / tested > 0.9
