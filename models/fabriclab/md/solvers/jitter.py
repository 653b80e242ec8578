"""The expected delay of the last of many ranks."""

from functools import partial

import numpy as np
import pandas as pd
import sympy as sp

from fabriclab.core.formulas import Solved
from fabriclab.core.parameters import Array, Numeric
from fabriclab.md.formulas import step
from fabriclab.md.inputs.noise import Shape, shape_of

_STEPS = 96  # of the numerical integral
_MEANING = (
    "The expected greatest delay, where $F_J$ is the distribution of one, and a rank with less work has a head start"
)


def formula(tail: str | pd.DataFrame, ranks: sp.Symbol, spread: sp.Expr, room: sp.Expr) -> Solved:
    """The time that jitter adds to a step. The last three arguments are those of `greatest_delay`, in symbols."""
    equation, solver = step.greatest_delay(ranks, spread, room), partial(greatest_delay, shape_of(tail))
    return Solved(step.t_jitter, equation, _MEANING, solver=solver, inputs=(ranks, step.J, spread, room))


def greatest_delay(shape: Shape, ranks: Numeric, mean: Numeric, spread: Numeric, room: Numeric) -> Numeric:
    """The mean of the greatest, over the ranks, of a random delay less a head start.

    The head starts run evenly from 0 to `spread`, but none is more than `room`.
    """
    ranks, mean, spread, room = (np.asarray(each, float)[..., None] for each in (ranks, mean, spread, room))
    scale = np.where(mean > 0, mean, 1)
    spacing, room = spread / scale / np.maximum(ranks - 1, 1), room / scale
    # Delays from all but certain to a millionth as likely as the greatest of so many.
    rarities = np.linspace(0, 1, _STEPS) ** 1.5 * (np.log(ranks) + 14)
    times = np.interp(rarities, *shape)
    surprise = -np.log(-np.expm1(-np.maximum(shape.rarities, 1e-5)))  # -ln F
    beyond = np.append(np.cumsum((np.diff(shape.delays) * (surprise[1:] + surprise[:-1]) / 2)[::-1])[::-1], 0)

    def at(values: Array, head_start: Numeric) -> Numeric:
        return np.interp(times + head_start, shape.delays, values)

    # The sum of -ln F over the ranks, as an integral over those whose head start is not capped.
    free = np.where(spacing > 1e-6, np.clip(room / np.maximum(spacing, 1e-6) - 0.5, 0, ranks - 1), 0)
    summed = (at(beyond, spacing / 2) - at(beyond, (free + 0.5) * spacing)) / np.maximum(spacing, 1e-6)
    total = at(surprise, 0) + summed + (ranks - 1 - free) * at(surprise, room)
    return mean[..., 0] * np.trapezoid(-np.expm1(-total), times, axis=-1)
