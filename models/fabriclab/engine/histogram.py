"""Quantiles in constant memory."""

import numpy as np
from numpy.typing import NDArray

# A positive float's bits rise with its value, so its exponent and first seven binary digits name a bin under 1% wide.
_DROPPED_BITS = 45
_SMALLEST, _LARGEST = np.array([2.0**-40, 2.0**40]).view(np.int64) >> _DROPPED_BITS


class Histogram:
    """Counts of values from 0 to 2^40, in bins of equal relative width."""

    def __init__(self) -> None:
        self._counts = np.zeros(_LARGEST - _SMALLEST + 1, dtype=np.int64)

    def add(self, values: NDArray[np.float64]) -> None:
        bins = np.clip(values.view(np.int64) >> _DROPPED_BITS, _SMALLEST, _LARGEST) - _SMALLEST
        self._counts += np.bincount(bins, minlength=len(self._counts))

    def quantile(self, share: float) -> float:
        below = np.cumsum(self._counts)
        rank = share * below[-1]
        found = int(np.searchsorted(below, rank))
        if found == 0:
            return 0.0
        low, high = ((np.array([found, found + 1]) + _SMALLEST) << _DROPPED_BITS).view(np.float64)
        return float(low + (high - low) * (rank - below[found - 1]) / self._counts[found])
