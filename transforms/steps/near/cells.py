"""Finding candidate pairs by locality-sensitive hashing: the first terms of an outline choose its cell.

Each picture goes to the few cells that it is nearest to. The number of cells grows with the dataset, so the work for
each picture stays the same. A picture and its mirror image get the same cells.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardwright.formats.sample import Numbers
from shardwright.transforms.steps.near.outlines import LENGTH, MIRRORING, TERMS, Outlines

#: The sets depend on all of these numbers.
CELL_PICTURES = 3000
_CELLS_EACH, _PROBED_TERMS = 6, 4
_NEIGHBOURS = 3
_LEAST_COSINE = 0.65
# The 20th highest of 64 groups' maxima is about the 24th highest value, and much quicker to find.
_GROUPS, _CROWD_GROUP = 64, 20


class Candidates(NamedTuple):
    """Places among the outlines, and dot products."""

    ones: Numbers
    others: Numbers
    products: NDArray[np.int16]
    #: The crowd: the product with about the 24th nearest picture, which is high where many look alike.
    crowds: NDArray[np.int16]


def cuts_for(histograms: Numbers) -> Numbers:
    """A threshold for each of the terms that choose a cell. histograms: by term, from -LENGTH up."""
    pictures = int(histograms[0].sum())
    terms = 1 + (max(pictures * _CELLS_EACH - 1, 0) // CELL_PICTURES).bit_length()
    medians = (2 * histograms.cumsum(axis=1) < pictures).sum(axis=1) - LENGTH
    return np.where(MIRRORING > 0, medians, 0)[:terms]


def cells_of(outlines: Outlines, cuts: Numbers) -> tuple[Numbers, NDArray[np.bool_]]:
    """A row for each picture: its cells, and whether it enters each one mirrored."""
    margins, bits = outlines[:, : len(cuts)] - cuts, 1 << np.arange(len(cuts))
    probed = np.argsort(np.abs(margins), axis=1, kind="stable")[:, :_PROBED_TERMS]
    choices = np.array(list(np.ndindex((2,) * probed.shape[1]))).T
    costs = np.abs(np.take_along_axis(margins, probed, axis=1)) @ choices
    flips = np.take_along_axis(bits[probed] @ choices, np.argsort(costs, kind="stable")[:, :_CELLS_EACH], axis=1)
    cells = ((margins > 0) @ bits)[:, None] ^ flips
    mirrored = cells % 2 == 1
    return cells ^ mirrored * bits[MIRRORING[: len(cuts)] < 0].sum(), mirrored


def candidates_in(outlines: Outlines, places: Numbers) -> Iterator[Candidates]:
    """Among the pictures of one cell, whose places ascend. A cell that is too full is halved."""
    if len(places) <= 2 * CELL_PICTURES:
        ones, others, products, crowds = _nearest_before(outlines[places])
        yield Candidates(places[ones], places[others], products, crowds)
        return
    some = outlines[places[:CELL_PICTURES]].astype(np.int64)
    widest = np.argmax(len(some) * (some * some).sum(axis=0) - some.sum(axis=0) ** 2)
    order = places[np.argsort(outlines[places, widest], kind="stable")]
    # The halves overlap, so that the cut separates no set.
    size = len(order) * 21 // 40
    for half in (order[:size], order[-size:]):
        yield from candidates_in(outlines, np.sort(half))


def _nearest_before(outlines: Outlines) -> Candidates:
    """Neighbours among earlier pictures only, so that two large clusters of copies still get a link between them."""
    count = len(outlines)
    vectors = np.zeros((count + -count % _GROUPS, TERMS + 2), np.float32)
    vectors[:count, :TERMS] = outlines
    # Two more terms make up for the rounding of the lengths, which is more than video frames differ by.
    vectors[:count, -2], vectors[:count, -1] = (LENGTH**2 - (vectors[:count] ** 2).sum(axis=1)) / 2, 1
    swapped = vectors[:, [*range(TERMS), -1, -2]]
    others = np.empty((len(vectors), _NEIGHBOURS), np.int64)
    products, maxima = np.empty(others.shape, np.float32), np.empty((_GROUPS, len(vectors)), np.float32)
    rows, is_before = np.arange(_GROUPS), np.tri(_GROUPS, k=-1, dtype=np.float32)
    for start in range(0, count, _GROUPS):
        here = slice(start, start + _GROUPS)
        block = vectors[here] @ swapped[: here.stop].T
        # Each product is worked out once, and counts in the crowds of both pictures.
        maxima[:, here] = block.reshape(_GROUPS, -1, _GROUPS).max(axis=1).T
        np.maximum(maxima[:, :start], block[:, :start], out=maxima[:, :start])
        block[:, here] *= is_before
        for rank in range(_NEIGHBOURS):
            others[here, rank] = best = block.argmax(axis=1)
            products[here, rank] = block[rows, best]
            block[rows, best] = 0
    crowds = np.sort(maxima.T)[:, -_CROWD_GROUP]
    ones, ranks = np.nonzero(products >= _LEAST_COSINE * LENGTH**2)
    return Candidates(ones, others[ones, ranks], products[ones, ranks].astype(np.int16), crowds[ones].astype(np.int16))
