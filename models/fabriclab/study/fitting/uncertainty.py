"""How well the data determine a fit: each parameter's interval, and what cannot be found at all."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import fdtri

from fabriclab.study.fitting.least_squares import Problem, Solution

_LEAST_NOISE = 1e-5
_BENCHMARK_NOISE = 0.03
_LOOSE = 10  # an interval wider than this factor determines nothing


class Interval(NamedTuple):
    low: float
    high: float
    doubt: str = ""  # why the data do not determine the parameter, if they do not
    found: bool = True


def ceiling(problem: Problem, best: Solution, level: float = 0.95) -> float:
    """The highest cost that an F test cannot tell from the best."""
    spare = len(problem.row_of) - len(problem.free)
    if spare < 1:
        return math.inf
    return best.cost + max(best.cost / spare, _LEAST_NOISE**2) * float(fdtri(1, spare, level))


def intervals(rivals: Sequence[tuple[Problem, Solution]]) -> dict[str, Interval]:
    """95% profile-likelihood intervals, over all the candidates that fit about as well as the first."""
    problem, best = rivals[0]
    limit = ceiling(problem, best)
    if math.isinf(limit):
        doubt = "{} is not determined: there are no more measurements than free parameters"
        return {name: Interval(0, math.inf, doubt.format(name)) for name in problem.free}
    entangled = _entangled(problem, best)
    found = {}
    for position, name in enumerate(problem.free):
        show = problem.model.numeric_parameter(name).show
        if _makes_no_difference(problem, best, position):
            doubt = f"no {name} can be found: the measurements are explained as well by any value"
            found[name] = Interval(0, math.inf, doubt, found=False)
            continue
        low = math.exp(min(each.edge(solution, position, 0, limit) for each, solution in rivals))
        high = math.exp(max(each.edge(solution, position, 1, limit) for each, solution in rivals))
        if problem.model.numeric_parameter(name).whole:
            low, high = math.floor(low + 0.5), high if math.isinf(high) else math.floor(high + 0.5)
        if math.isinf(high):
            doubt = f"any value above {show(low)} fits" if low else "any value fits"
        elif high > _LOOSE * low:
            doubt = f"any value {f'from {show(low)}' if low else 'up'} to {show(high)} fits"
        elif name in entangled:
            doubt = f"it trades off against {' and '.join(each for each in entangled if each != name)}"
        else:
            doubt = ""
        found[name] = Interval(low, high, doubt and f"{name} is not determined: {doubt}")
    return found


def _makes_no_difference(problem: Problem, best: Solution, position: int) -> bool:
    """Whether the parameter can be at either end of the search. A knee that is sought everywhere will find a dip in
    mere noise, so a gain within a benchmark's usual scatter must pass a far stricter test."""
    scatter = len(problem.row_of) * _BENCHMARK_NOISE**2
    limit = max(ceiling(problem, best), min(ceiling(problem, best, 0.9999), scatter))
    starts, bounds = problem.guesses(problem.everything)
    for end in bounds[:, position]:
        moved = np.vstack([starts, best.logs])
        moved[:, position] = end
        start = moved[np.argmin(np.sum(problem.residuals(moved) ** 2, axis=1))]
        if problem.refine(start, problem.everything, pinned=[position]).cost > limit:
            return False
    return True


def _entangled(problem: Problem, best: Solution) -> list[str]:
    """The parameters that can move together and change no prediction."""
    _, strengths, directions = np.linalg.svd(problem.jacobian(best.logs), full_matrices=False)
    idle = directions[strengths < 1e-5 * strengths[0]]
    names = [name for name, part in zip(problem.free, idle.T, strict=True) if np.any(np.abs(part) > 0.01)]
    return names if len(names) > 1 else []
