"""For formulas that are worked out point by point, since their solver takes no arrays."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import sympy as sp

from fabriclab.core.model import Model
from fabriclab.core.parameters import Numeric

POINT = sp.Symbol("point")


def numbering(model: Model) -> Numeric:
    """The value of `POINT`."""
    return np.arange(math.prod(model.array_shape)).reshape(model.array_shape)


def at_points(model: Any, work: Callable[[Any], Any]) -> Callable[[Any], Callable[[Numeric], Numeric]]:
    """For what is worked out point by point: given an item of `work(point)`, a solver from `POINT` to its values."""
    points = cache(lambda: list(model.points()))
    done = cache(lambda at: work(points()[at]))
    return lambda item: np.vectorize(lambda at: done(int(at))[item], otypes=[float])
