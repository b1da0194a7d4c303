"""How alike two thumbnails are: the cosine of their gradients, once one is moved and stretched to fit the other.

The central 80% of one is looked for in the other, an axis at a time. Gradients are compared as cosine terms, each
weighted by its frequency.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardwright.formats.images.signature import SIDE
from shardwright.transforms.steps.near.outlines import Thumbnails

Reals = NDArray[np.float64]

_TERMS = 9
_MARGINS = np.linspace(0, 0.2, 11)
_CENTRE = len(_MARGINS) ** 2 // 2
_SQUARES = np.arange(_TERMS, dtype=np.float64) ** 2
_WEIGHTS = _SQUARES + _SQUARES[:, None]
# Whole numbers stand for multiples of one over this.
_UNIT = 256
#: A pair that is less alike after one fit of each axis gets no second one.
PROMISING = 0.75
_PAIRS_AT_ONCE = 128


class _Windows(NamedTuple):
    #: For each window on an axis, the matrix that turns a line of pixels into the window's cosine terms.
    terms: Reals
    #: A column for each window: its terms, and the two quadratic forms that give the energy in it.
    products: Reals
    energies: Reals


def likeness(ones: Thumbnails, others: Thumbnails) -> Reals:
    """From -1 to 1, for each pair."""
    centres = np.full((2, len(ones)), _CENTRE)
    scores, windows = _improved(ones, others, centres)
    again = scores >= PROMISING
    scores[again] = _improved(ones[again], others[again], windows[:, again])[0]
    return scores


def _improved(ones: Thumbnails, others: Thumbnails, windows: NDArray[np.int64]) -> tuple[Reals, NDArray[np.int64]]:
    """The scores and windows after fitting across and then down."""
    terms, scores = _windows().terms, np.empty(len(ones))
    for start in range(0, len(ones), _PAIRS_AT_ONCE):
        some = slice(start, start + _PAIRS_AT_ONCE)
        moving, fixed = _levelled(ones[some]), _levelled(others[some])
        target = np.rint(terms[_CENTRE] @ fixed @ terms[_CENTRE].T / _UNIT**2)
        weighted = target * _WEIGHTS
        windows[1, some], _ = _best_window(terms[windows[0, some]] @ moving, weighted.swapaxes(1, 2))
        windows[0, some], fits = _best_window(terms[windows[1, some]] @ moving.swapaxes(1, 2), weighted)
        scores[some] = fits / np.sqrt((target * weighted).sum(axis=(1, 2)).clip(1))
    return scores, windows


def _levelled(thumbnails: Thumbnails) -> Reals:
    """Without their brightness, which rounded weights would let into the other terms."""
    pixels = thumbnails.astype(np.float64)
    pixels -= np.rint(pixels.sum(axis=(1, 2), keepdims=True) / SIDE**2)
    return pixels


def _best_window(lines: Reals, weighted: Reals) -> tuple[NDArray[np.int64], Reals]:
    """lines: terms along one axis by pixels along the other. Gives the window on the other, and its projection."""
    count, windows, lines = len(lines), _windows(), np.rint(lines / _UNIT)
    products = (weighted @ lines).reshape(count, -1) @ windows.products
    both = np.concatenate([lines, lines * _SQUARES[:, None]], axis=2)
    energies = (lines.swapaxes(1, 2) @ both).reshape(count, -1) @ windows.energies
    fits = products / np.sqrt(energies.clip(1))
    return fits.argmax(axis=1), fits.max(axis=1)


@cache
def _windows() -> _Windows:
    steps, waves = (np.arange(2 * SIDE) + 0.5) / (2 * SIDE), np.arange(SIDE)
    to_waves = np.cos(np.pi * waves[:, None] * (waves + 0.5) / SIDE) * np.where(waves, 2, 1)[:, None] / SIDE
    to_terms = np.cos(np.pi * waves[:_TERMS, None] * steps) * np.where(waves, 1, 0.5**0.5)[:_TERMS, None] / 4
    places = np.array([first + (0.8 + last - first) * steps for first in _MARGINS for last in _MARGINS])
    terms = np.rint(_UNIT * to_terms @ np.cos(np.pi * places[:, :, None] * waves) @ to_waves)
    energies = terms.swapaxes(1, 2) @ np.concatenate([terms * _SQUARES[:, None], terms], axis=2)
    return _Windows(terms, *(each.reshape(len(terms), -1).T.copy() for each in (terms, energies)))
