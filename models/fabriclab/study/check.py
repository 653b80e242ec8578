"""`cross_check`: the prediction beside the simulation, with a verdict for each metric."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fabriclab.core import display, units
from fabriclab.core.model import Model
from fabriclab.core.parameters import Array
from fabriclab.core.results import CAVEAT_SEPARATOR, Prediction, Simulation

# An interval that reaches this share of the value beyond the tolerance would let nearly any formula pass.
_TOO_WIDE = 0.25


@dataclass(frozen=True, repr=False)
class CrossCheck:
    """True unless some metric disagrees."""

    prediction: Prediction
    simulation: Simulation

    def verdict(self, name: str) -> str | Array:
        """`agree` if the prediction is within its tolerance of the simulation's interval, and otherwise `disagree`.

        `inconclusive` if it is within, but only because the interval is so wide, or if nothing was measured.
        """
        metric = self.prediction.model.metric(name)
        low, high = self.simulation.interval(name)
        predicted, simulated = np.asarray(self.prediction[name]), np.asarray(self.simulation[name])
        larger = np.maximum(np.abs(simulated), np.where(np.isfinite(predicted), np.abs(predicted), 0))
        with np.errstate(invalid="ignore"):
            allowed = metric.tolerance * larger + self.prediction.sheet.evaluate(metric.negligible)
            within = (predicted == simulated) | ((low - allowed <= predicted) & (predicted <= high + allowed))
            vague = np.subtract(high, low) / 2 > allowed + _TOO_WIDE * np.abs(simulated)
        verdicts = np.select(
            [np.isnan(simulated), ~within, vague], ["inconclusive", "disagree", "inconclusive"], "agree"
        )
        return verdicts if verdicts.ndim else str(verdicts)

    @property
    def _names(self) -> list[str]:
        return [name for name in self.prediction if name in self.simulation]

    @property
    def agrees(self) -> bool:
        return not any(np.any(self.verdict(name) == "disagree") for name in self._names)

    def __bool__(self) -> bool:
        return self.agrees

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The prediction's tables, and the simulation's as `sim_` their names."""
        return self.prediction.tables | {f"sim_{name}": table for name, table in self.simulation.tables.items()}

    def to_frame(self) -> pd.DataFrame:
        """A row a point: `x`, `sim_x` and its interval for each metric, the `verdict`, and which metrics earned it."""
        predicted, simulated = self.prediction.to_frame(), self.simulation.to_frame()
        frame = predicted.drop(columns="caveat", errors="ignore")
        for name in self.simulation:
            frame[f"sim_{name}"] = simulated[name]
        verdicts = pd.DataFrame({name: np.ravel(self.verdict(name)) for name in self._names})
        worst = [(verdicts == word).any(axis=1) for word in ("disagree", "inconclusive")]
        frame["verdict"] = np.select(worst, ["disagree", "inconclusive"], "agree")
        frame["doubtful"] = [" ".join(row.index[row != "agree"]) for _, row in verdicts.iterrows()]
        if caveats := [each["caveat"] for each in (predicted, simulated) if "caveat" in each]:
            frame["caveat"] = [CAVEAT_SEPARATOR.join(filter(None, texts)) for texts in zip(*caveats, strict=True)]
        return frame

    def _rows(self) -> display.Rows:
        rows = [["metric", "method", "prediction", "simulation", "95% interval", "verdict"]]
        for name in self._names:
            unit = self.prediction.model.metric(name).unit
            values = (self.prediction[name], self.simulation[name], *self.simulation.interval(name), self.verdict(name))
            for predicted, simulated, low, high, verdict in zip(*map(np.ravel, values), strict=True):
                shown = units.show(predicted, unit), units.show(simulated, unit), display.span(low, high, unit)
                rows.append([name, self.prediction.method(name), *shown, verdict])
        return rows

    def _remarks(self) -> list[str]:
        return list(dict.fromkeys(self.prediction.remarks + self.simulation.remarks))

    def __repr__(self) -> str:
        return display.text_report(self._rows(), self._remarks())

    def _repr_markdown_(self) -> str:
        return display.markdown_report(self._rows(), self._remarks())


def cross_check(model: Model, seed: int = 0, **options: Any) -> CrossCheck:
    """Set a model's prediction beside its simulation, with a verdict for each metric.

    Parameters
    ----------
    model : Model
    seed : int, optional
        The same seed gives the same simulation.
    **options
        Those of `Model.simulate`, such as `length` and `replications`.

    Returns
    -------
    CrossCheck
        It shows as a table, and is true unless some metric disagrees.

    Examples
    --------
    >>> import fabriclab as fl
    >>> fl.cross_check(fl.Queue(arrival_rate=0.5, service_time=1)).verdict("wait")
    'agree'
    """
    return CrossCheck(model.predict(), model.simulate(seed, **options))
