"""The search behind `fit`: least squares on relative errors, in the logarithms of the free parameters."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fabriclab.core.model import Model
from fabriclab.core.parameters import Array
from fabriclab.study.cases import batches

_REACH = math.log(1000)  # how far beyond its guesses a parameter is sought
_STEP = 1e-6
_WORST = 50.0  # stands in for an infinite error, such as that of a saturated queue


def signed_errors(predicted: Array, measured: Array, shares: Any) -> Array:
    """The log ratio of the two, or their difference in the columns that are `shares`. `measured` is [row, metric]."""
    tiny = 1e-9 * np.nanmax(measured, axis=0) + 1e-300
    with np.errstate(all="ignore"):
        return np.where(shares, predicted - measured, np.log((predicted + tiny) / (measured + tiny)))


class Solution(NamedTuple):
    logs: Array
    cost: float


class Problem:
    """Rows of measurements, and a model in which all but the free parameters are settled."""

    def __init__(self, model: Model, rows: pd.DataFrame, free: Sequence[str]) -> None:
        self.model, self.rows, self.free = model, rows, list(free)
        self._batches = list(batches(model, rows))
        self._metrics = [metric for metric in model.metrics if metric.name in rows and rows[metric.name].notna().any()]
        self._measured = rows[[metric.name for metric in self._metrics]].to_numpy(float)
        self._present = ~np.isnan(self._measured)
        self._shares = np.array([metric.share for metric in self._metrics])
        # The row of each measurement, in the order of `residuals`.
        self.row_of = np.nonzero(self._present)[0]
        self.everything = np.ones(len(self.row_of), bool)
        self._guesses: dict[bytes, tuple[Array, Array]] = {}

    def residuals(self, logs: Array) -> Array:
        """For each row of `logs`, each measurement's log ratio of model to data, or the difference for a share."""
        values = {name: np.exp(column)[:, None] for name, column in zip(self.free, logs.T, strict=True)}
        predicted = np.empty((len(logs), *self._measured.shape))
        for positions, batch in self._batches:
            sheet = batch.relaxed(values).predict().sheet
            for column, metric in enumerate(self._metrics):
                predicted[:, positions, column] = sheet[metric.symbol]
        errors = signed_errors(predicted, self._measured, self._shares)[:, self._present]
        return np.where(np.isfinite(errors), errors, _WORST)

    def jacobian(self, logs: Array) -> Array:
        errors = self.residuals(np.vstack([logs, logs + _STEP * np.eye(len(logs))]))
        return (errors[1:] - errors[0]).T / _STEP

    def best(self, used: Array) -> Solution:
        """The fit to the measurements in the mask `used`, which alone also give the starting values."""
        starts, _ = self.guesses(used)
        costs = np.sum(self.residuals(starts)[:, used] ** 2, axis=1)
        ranked = starts[np.argsort(costs, kind="stable")]
        # Neighbouring starts share a valley, so the others tried differ from the best in every parameter.
        chosen = [ranked[0]]
        for start in ranked:
            if len(chosen) < 3 and all(np.all((start != each) | (np.ptp(starts, axis=0) == 0)) for each in chosen):
                chosen.append(start)
        return min((self.refine(start, used) for start in chosen), key=lambda solution: solution.cost)

    def refine(self, start: Array, used: Array, pinned: Sequence[int] = ()) -> Solution:
        """The nearest minimum, with the parameters at the positions `pinned` left as they start."""
        from scipy.optimize import least_squares  # slow to import, and only fits need it

        moving = np.setdiff1d(np.arange(len(start)), pinned)
        low, high = self.guesses(used)[1][:, moving]
        logs = np.array(start, dtype=float)

        def at(values: Array) -> Array:
            logs[moving] = values
            return logs

        if len(moving):
            with np.errstate(all="ignore"):  # a parameter without effect makes the solver divide by zero
                found = least_squares(
                    lambda values: self.residuals(at(values)[None])[0, used],
                    np.clip(logs[moving], low, high),
                    lambda values: self.jacobian(at(values))[used][:, moving],
                    bounds=(low, high),
                    method="dogbox",
                    ftol=1e-6,
                    gtol=1e-12,
                    max_nfev=60,
                )
            at(found.x)
        return Solution(logs, float(np.sum(self.residuals(logs[None])[0, used] ** 2)))

    def guesses(self, used: Array) -> tuple[Array, Array]:
        """The starting points, and the lower and upper bounds of the search, as logarithms."""
        if (key := used.tobytes()) not in self._guesses:
            settings = self.model.settings()
            blanks: Mapping[str, Any] = {metric.name: math.nan for metric in self.model.metrics}
            numbers = {name: value for name, value in settings.items() if isinstance(value, int | float)}
            rows = self.rows.iloc[np.unique(self.row_of[used])]
            missing = {name: value for name, value in {**blanks, **numbers}.items() if name not in rows}
            guessed = self.model.fitting.guess(rows.assign(**missing).fillna(numbers))
            axes, bounds = [], []
            for name in self.free:
                kind, own = self.model.numeric_parameter(name), settings[name]
                centre = own if own and math.isfinite(own) else max(kind.span or [1]) / 4
                floor = max(kind.at_least, kind.whole, 1e-300)
                valid = np.log([floor, min(kind.at_most * (1 - 2 * _STEP), 1e300)])
                values = np.asarray(guessed.get(name, centre * np.geomspace(0.01, 100, 5)), dtype=float)
                axes.append(np.unique(np.clip(np.log(np.maximum(values, floor)), *valid)))
                bounds.append(np.clip([axes[-1][0] - _REACH, axes[-1][-1] + _REACH], *valid))
            starts = np.array(list(itertools.product(*axes)))
            starts = np.random.default_rng(0).permutation(starts)[: max(16, 200_000 // len(self.rows) // 50)]
            self._guesses[key] = starts, np.transpose(bounds)
        return self._guesses[key]

    def whole(self, solution: Solution) -> Solution:
        """The same with its counts rounded, and the rest adjusted to that."""
        counts = [at for at, name in enumerate(self.free) if self.model.numeric_parameter(name).whole]
        logs = solution.logs.copy()
        logs[counts] = np.log(np.rint(np.exp(logs[counts])))
        return self.refine(logs, self.everything, pinned=counts)

    def edge(self, solution: Solution, position: int, side: int, ceiling: float) -> float:
        """How far one parameter can go down (side 0) or up (1) before no values of the others keep the cost below
        the ceiling: an end of its profile-likelihood interval, as a logarithm. Infinite if there is no such end."""
        direction, limit = (-1, 1)[side], self.guesses(self.everything)[1][side, position]
        inside, beyond, step = solution, None, 0.05
        for _ in range(40):
            here = inside.logs[position]
            if beyond is None and direction * (limit - here) <= 1e-9:
                return direction * math.inf
            if beyond is not None and abs(beyond - here) < 0.03 * abs(here - solution.logs[position]) + 1e-5:
                break
            target = here + direction * min(step, abs(limit - here)) if beyond is None else (here + beyond) / 2
            trial = self.pinned_at(inside, position, target)
            inside, beyond, step = (trial, beyond, step * 3) if trial.cost <= ceiling else (inside, target, step)
        return float(beyond if beyond is not None else inside.logs[position])

    def pinned_at(self, near: Solution, position: int, value: float) -> Solution:
        logs = near.logs.copy()
        logs[position] = value
        return self.refine(logs, self.everything, pinned=[position])
