"""Deciding which candidate pairs match, and joining the matches into sets.

Two shirts on white can be more alike than a photo and its crop. So the more pictures resemble one (its crowd), the
closer its match has to be. Video frames have a crowd too, so there are rules for a moving and for a fixed camera.
"""

import numpy as np
from numpy.typing import NDArray

from shardwright.formats.sample import Numbers
from shardwright.transforms.steps.near.likeness import PROMISING, Reals, likeness
from shardwright.transforms.steps.near.outlines import Thumbnails
from shardwright.transforms.steps.rows.hashing import Hashes

#: The likeness that a match needs, by the cosine of the crowd around it. Chosen on photos, products and digits.
_CROWDS, _NEEDED = np.array([[0.6, 0.72, 0.82, 0.9, 0.96], [0.89, 0.91, 0.965, 0.988, 0.997]])
#: In such a crowd, a crop or a watermark is often missed.
UNIFORM = 0.86
# A moving camera: the next frame is so many times nearer than the crowd. Products or digits are all about equally far.
_NEXT_FRAME = 8
# Any plain box or oval can be stretched into any other. Among many of them, a match has to be this near as it is.
_CROWD_OF_SHAPES, _SAME_SHAPE = 0.8, 32
_FLAT, _FLAT_PLACES = 2, 100
# A fixed camera: most edges are unchanged, to within a sixteenth.
_LEAST_EDGE, _STILL_EDGE, _FEWEST_EDGES = 24, 16, 32


def are_matches(ones: Thumbnails, others: Thumbnails, cosines: Reals, crowds: Reals) -> NDArray[np.bool_]:
    """cosines: of each pair's outlines. crowds: of the first one's outline and that of its 24th nearest picture."""
    scores = likeness(ones, others)
    is_alike, nearness = scores >= _NEEDED[0], (1 - crowds) / (1 - cosines).clip(1e-9)
    matches: NDArray[np.bool_] = (scores >= _needed(crowds)) | (is_alike & (nearness >= _NEXT_FRAME))
    unsure = matches & (crowds >= _CROWD_OF_SHAPES) & (nearness < _SAME_SHAPE)
    matches[unsure] = ~(_are_shapes(ones[unsure]) & _are_shapes(others[unsure]))
    unsure = ~matches & (scores >= PROMISING)
    matches[unsure] = _unchanged_share(ones[unsure], others[unsure]) > np.where(is_alike[unsure], 1 / 2, 2 / 3)
    return matches


def _needed(crowds: Reals) -> Reals:
    """np.interp would do, but may round differently from one CPU to the next."""
    slopes = np.diff(_NEEDED) / np.diff(_CROWDS)
    needed = np.full(len(crowds), _NEEDED[0])
    for start, stop, slope in zip(_CROWDS, _CROWDS[1:], slopes):
        needed += (crowds.clip(start, stop) - start) * slope
    return needed


def _are_shapes(thumbnails: Thumbnails) -> NDArray[np.bool_]:
    shapes: NDArray[np.bool_] = (_edges(thumbnails) <= _FLAT).sum(axis=(1, 2)) >= _FLAT_PLACES
    return shapes


def _unchanged_share(ones: Thumbnails, others: Thumbnails) -> Reals:
    edges = _edges(ones) + _edges(others)
    is_edge = edges >= _LEAST_EDGE
    unchanged = is_edge & (_edges(ones.astype(np.int16) - others) * _STILL_EDGE <= edges)
    share: Reals = unchanged.sum(axis=(1, 2)) / is_edge.sum(axis=(1, 2)).clip(_FEWEST_EDGES)
    return share


def _edges(thumbnails: NDArray[np.integer]) -> NDArray[np.int16]:
    pixels = thumbnails.astype(np.int16)
    edges: NDArray[np.int16] = np.abs(pixels[:, 1:, 1:] - pixels[:, :-1, :-1])
    edges += np.abs(pixels[:, 1:, :-1] - pixels[:, :-1, 1:])
    return edges


def connected(ones: Hashes, others: Hashes) -> tuple[Hashes, Hashes]:
    """Connected components: the pictures in the pairs, and for each the lowest hash in its component."""
    pictures, places = np.unique(np.concatenate([ones, others]), return_inverse=True)
    ends: Numbers = places.reshape(2, -1)
    lowest = np.arange(len(pictures))
    while ends.size:
        np.minimum.at(lowest, ends.max(axis=0), ends.min(axis=0))
        while not np.array_equal(further := lowest[lowest], lowest):
            lowest = further
        ends = lowest[ends]
        ends = ends[:, ends[0] != ends[1]]
    return pictures, pictures[lowest]
