"""The results of one Label Studio annotation: regions in percent of the image, choices and text."""

from collections.abc import Iterable
from typing import Any

from shardwright.formats.inputs.annotations.boxes import stated_size
from shardwright.formats.inputs.export.entry import Entry, or_rejected
from shardwright.formats.inputs.export.shapes import (
    BOX,
    Point,
    Shape,
    around,
    ellipse,
    mark,
    numbers,
    points_of,
    polygon,
    rotated,
)

Value = dict[str, Any]
_GEOMETRY = ("x", "y", "width", "height", "rotation", "radiusX", "radiusY", "points", "rle")


def is_region(value: Any) -> bool:
    return isinstance(value, dict) and ({"x", "y"} <= value.keys() or "points" in value or "rle" in value)


def take_results(entry: Entry, results: Iterable[Value]) -> None:
    """Results with one id describe one region: its outline, its class, its transcription."""
    regions: dict[tuple[Any, str], Shape] = {}
    ids, relations = [], []
    for result in results:
        with or_rejected(entry, "a result"):
            if result.get("type") == "relation":
                relations.append(result)
                continue
            name, value = result["from_name"], result["value"]
            if not is_region(value):
                answers = _answers(value)
                (entry.texts if "text" in value else entry.answers).setdefault(name, []).extend(answers or [])
                if answers is None:
                    del entry.answers[name]
                    entry.fields[name] = value
                continue
            size = stated_size(result.get("original_width"), result.get("original_height"))
            # It is not the entry's size: a browser draws on the upright picture, but may state the stored one's.
            key = result.get("id"), repr(list(map(value.get, _GEOMETRY)))  # Some exports have no ids.
            if key not in regions:
                regions[key] = _outline(value, size)
                ids.append(result.get("id"))
            _describe(regions[key], name, value)
            if result.get("meta"):
                regions[key].attributes["meta"] = result["meta"]
            if (score := result.get("score", value.get("score"))) is not None:
                regions[key].attributes["score"] = score
    entry.shapes = list(regions.values())
    if relations:
        entry.fields["relations"] = relations
        for shape, region_id in zip(entry.shapes, ids):
            shape.attributes["region_id"] = region_id


def _answers(value: Value) -> list[Any] | None:
    """None for a kind of answer that is not known here."""
    if "taxonomy" in value:
        return ["/".join(map(str, branch)) for branch in value["taxonomy"]]
    for kind in ("choices", "text", "number", "rating"):
        if kind in value:
            given = value[kind] if isinstance(value[kind], list) else [value[kind]]
            return ["/".join(map(str, each)) if isinstance(each, list) else each for each in given]
    return None


def _describe(shape: Shape, name: str, value: Value) -> None:
    labels = [label for key in value if key.endswith("labels") for label in value[key]]
    if labels and shape.label is None:
        shape.label = labels.pop(0)
    if labels:
        shape.attributes.setdefault("other_labels", []).extend(labels)
    if answers := _answers(value):
        shape.attributes[name] = answers if len(answers) > 1 else answers[0]


def _outline(value: Value, size: tuple[float, float] | None) -> Shape:
    if "rle" in value:
        return Shape("brush", None, None, {"rle": value["rle"]})
    if "points" in value:
        return polygon(None, _fractions(points_of(value["points"]), (100, 100)))
    x, y = numbers(value, "x", "y")
    if "height" not in value and "radiusX" not in value:
        return mark(None, [(x / 100, y / 100)], "point")
    rotation = float(value.get("rotation") or 0) % 360
    if rotation and not size:
        raise ValueError("it is rotated, and has no original_width and original_height")
    # Percent of the width and of the height are different units, so a rotation is worked out in pixels.
    size = size if size and rotation else (1, 1)
    across, down = size[0] / 100, size[1] / 100
    x, y = x * across, y * down
    if "radiusX" in value:
        a, b = numbers(value, "radiusX", "radiusY")
        left, top, right, bottom = ellipse(None, (x, y), (a * across, b * down), rotation).corners or (x, y, x, y)
        geometry = {"points": _fractions([(x, y)], size), "radii": (a / 100, b / 100), "rotation": rotation}
        return Shape("ellipse", None, around(_fractions([(left, top), (right, bottom)], size)), geometry)
    width, height = numbers(value, "width", "height")
    points = _fractions(rotated((x, y, x + width * across, y + height * down), rotation, (x, y)), size)
    if not rotation:
        return Shape(BOX, None, around(points))
    return Shape("rotated-box", None, around(points), {"points": points, "rotation": rotation})


def _fractions(points: Iterable[Point], size: tuple[float, float]) -> list[Point]:
    return [(x / size[0], y / size[1]) for x, y in points]
