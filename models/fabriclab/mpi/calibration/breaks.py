"""Straight lines through measured curves, with the breaks between them found from the data."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fabriclab.core.parameters import Array

MOST_REGIMES = 6
_MOST_PLACES = 300  # at which a break is tried
_LEAST_NOISE = 0.003


class Curve(NamedTuple):
    sizes: Array  # all different
    times: Array


class Lines(NamedTuple):
    """A break lies between `below` and `above`. Where a curve has no point in a regime, its line is nan."""

    below: Array
    above: Array
    intercepts: Array  # [curve, regime]
    slopes: Array


def _every_line(curve: Curve, edges: Array) -> Array:
    """Between each two edges: the intercept and slope, neither negative, and the squared relative error."""
    one, byte = 1 / curve.times, np.maximum(curve.sizes - 1, 0) / curve.times
    place = np.searchsorted(edges, curve.sizes, side="right") - 1
    later = np.arange(len(edges)) > np.arange(len(edges))[:, None]

    def sums(values: Array) -> Array:
        # Each row is summed from its own start, since times span too many powers of ten to subtract totals.
        return np.cumsum(later * np.append(0, np.bincount(place, values, len(edges) - 1)), axis=1)

    count, a, b, aa, ab, bb = map(sums, (one**0, one, byte, one**2, one * byte, byte**2))
    with np.errstate(all="ignore"):
        spread = aa * bb - ab**2
        both = np.array([a * bb - b * ab, b * aa - a * ab]) / np.where(spread > 1e-12 * aa * bb, spread, np.nan)
        tried = np.array([[a / aa, 0 * a], [0 * b, b / bb], both])
        errors = count - tried[:, 0] * a - tried[:, 1] * b
        errors = np.where((tried >= 0).all(axis=1), np.maximum(errors, 0), np.inf)
    best = np.take_along_axis(tried, np.argmin(errors.round(12), axis=0)[None, None], axis=0)[0]
    return np.array([*np.where(count > 0, best, np.nan), np.where(count > 0, errors.min(axis=0), 0)])


def piecewise(curves: Sequence[Curve]) -> Lines:
    """The breaks that all the curves share. The best for each number of regimes is found exactly, and the Bayesian
    information criterion picks the number. A regime spans two sizes at least, and a factor of 1.25."""
    sizes = np.unique(np.concatenate([curve.sizes for curve in curves]))
    edges = np.append(sizes[:: len(sizes) // _MOST_PLACES + 1], np.inf)
    lines = np.array([_every_line(curve, edges) for curve in curves])
    last = sizes[np.maximum(np.searchsorted(sizes, edges) - 1, 0)]
    errors = np.where((last > edges[:, None]) & (last >= 1.25 * edges[:, None]), lines[:, 2].sum(axis=0), np.inf)
    errors[0, -1] = lines[:, 2, 0, -1].sum()

    points = sum(len(curve.sizes) for curve in curves)
    least, paths, scored = errors[0], [[0]] * len(edges), []
    for regimes in range(1, MOST_REGIMES + 1):
        unknowns = (2 * len(curves) + 1) * regimes - 1
        if regimes == 1 or unknowns < points:
            noise = max(least[-1] / max(points - unknowns, 1), _LEAST_NOISE**2)
            scored.append((points * np.log(noise) + unknowns * np.log(points), [*paths[-1], len(edges) - 1]))
        starts = np.argmin(least[:, None] + errors, axis=0)
        least, paths = (least[:, None] + errors).min(axis=0), [[*paths[start], start] for start in starts]
    path = min(scored)[1]
    chosen = np.array([lines[:, :2, start, end] for start, end in itertools.pairwise(path)])
    return Lines(last[path[1:-1]], edges[path[1:-1]], *chosen.transpose(2, 1, 0))
