"""YOLO's polygons and key points are fractions, and stay on their objects on photos with an EXIF turn."""

import io
import json
import tarfile

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.building import build
from tests.formats.inputs.files import put
from tests.pictures import as_stored, bright_fractions, marked, photo

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("frame", ["upright", "stored"])
@pytest.mark.parametrize(("field", "options"), [("polygon", ()), ("keypoints", ("--resize", 32))])
def test_they_stay_on_their_objects(tmp_path, frame, field, options):
    put(tmp_path / "in/data.yaml", f"names: [cat]\nkpt_shape: {[4, 2] if field == 'keypoints' else []}\n")
    for orientation in range(1, 9):
        upright = marked((8, 4, 32, 20), shade=10 * orientation)
        left, top, right, bottom = bright_fractions(as_stored(upright, orientation if frame == "stored" else 1))
        box = [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top] if field == "keypoints" else []
        line = [0, *box, left, top, right, top, right, bottom, left, bottom]
        put(tmp_path / f"in/images/{orientation}.jpg", photo(upright, orientation))
        put(tmp_path / f"in/labels/{orientation}.txt", " ".join(map(str, line)))
    build(tmp_path / "in", "-o", tmp_path / "out", "--to", "tar", "--split", "none", "--boxes-on", frame, *options)

    (shard,) = (tmp_path / "out").rglob("*.tar")
    with tarfile.open(shard) as tar:
        members = {member.name: tar.extractfile(member).read() for member in tar}
    keys = [name.removesuffix(".jpg") for name in members if name.endswith(".jpg")]
    assert len(keys) == 8
    for key in keys:
        image, said = Image.open(io.BytesIO(members[f"{key}.jpg"])), json.loads(members[f"{key}.json"])
        points = np.reshape(said[field], (4, 2))
        for pixels in (image, ImageOps.exif_transpose(image)):
            np.testing.assert_allclose([*points.min(0), *points.max(0)], bright_fractions(pixels), atol=0.04)
            np.testing.assert_allclose(said["boxes"][0]["box"], bright_fractions(pixels), atol=0.04)
