"""Boxes, polygons and other shapes that labelling tools draw."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

Point = tuple[float, float]
Corners = tuple[float, float, float, float]
BOX = "box"


@dataclass
class Shape:
    kind: str
    label: str | None
    #: The upright box around it. None for what has no area, such as points and lines.
    corners: Corners | None
    #: What the corners do not tell: points, radii, rotation, run lengths.
    geometry: dict[str, Any] = field(default_factory=dict)
    attributes: dict[str, Any] = field(default_factory=dict)


def around(points: Sequence[Point]) -> Corners:
    xs, ys = zip(*points)
    return min(xs), min(ys), max(xs), max(ys)


def rotated(corners: Corners, degrees: float, pivot: Point | None = None) -> list[Point]:
    """The four corners after a clockwise turn about the pivot, by default the centre."""
    left, top, right, bottom = corners
    x0, y0 = pivot or ((left + right) / 2, (top + bottom) / 2)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    offsets = [(x - x0, y - y0) for x, y in ((left, top), (right, top), (right, bottom), (left, bottom))]
    return [(x0 + x * cos - y * sin, y0 + x * sin + y * cos) for x, y in offsets]


def polygon(label: str | None, points: Sequence[Point], kind: str = "polygon") -> Shape:
    return Shape(kind, label, around(points), {"points": points})


def mark(label: str | None, points: Sequence[Point], kind: str) -> Shape:
    return Shape(kind, label, None, {"points": points})


def ellipse(label: str | None, centre: Point, radii: Point, degrees: float = 0) -> Shape:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    (x, y), (a, b) = centre, radii
    reach_x, reach_y = math.hypot(a * cos, b * sin), math.hypot(a * sin, b * cos)
    geometry = {"points": [centre], "radii": radii, "rotation": degrees}
    return Shape("ellipse", label, (x - reach_x, y - reach_y, x + reach_x, y + reach_y), geometry)


def numbers(values: Any, *names: str) -> list[float]:
    return [float(values[name]) for name in names]


def points_of(pairs: Any) -> list[Point]:
    return [(float(x), float(y)) for x, y in pairs]
