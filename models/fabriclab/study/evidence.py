"""What a family's `evidence` is made of: rows of the scorecard, the trials that give them, and papers' claims."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fabriclab.core.model import Model
from fabriclab.readers.measurements import dataset
from fabriclab.study.sweep import sweep

MEDIAN, MOST, ALL = 0.5, 0.9, 1.0
OWN, OUTSIDE, HARDWARE = "own simulation", "outside simulator", "hardware"


class Within(NamedTuple):
    """So much error, in at least that share of the cases."""

    tolerance: float
    share: float = MOST


@dataclasses.dataclass(frozen=True)
class Row:
    """`held_out` says that the cases played no part in choosing the formula, its constants, or the fit."""

    metric: str
    method: str
    against: str
    evidence: str
    held_out: bool
    errors: Any
    within: Within


class Between(NamedTuple):
    """Values spread evenly on a logarithmic scale."""

    low: float
    high: float


def relative(ours: Any, theirs: Any) -> Any:
    """Where they have no value there is no case, but where only we have none, the error is infinite."""
    ours, theirs = np.asarray(ours, float), np.asarray(theirs, float)
    with np.errstate(all="ignore"):
        errors = np.where(ours == theirs, 0, np.abs(ours / theirs - 1))
    return np.where(np.isnan(errors), np.inf, errors)[~np.isnan(theirs)]


@dataclasses.dataclass(frozen=True)
class Trial:
    """Makes one model's rows. A `quick` trial takes a `few` of the cases."""

    model: type[Model]
    quick: bool
    few: int = 5

    def some(self, cases: pd.DataFrame) -> pd.DataFrame:
        spread = np.unique(np.linspace(0, len(cases) - 1, self.few).round().astype(int))
        return cases.iloc[spread] if self.quick else cases

    def taking(self, few: int) -> "Trial":
        return dataclasses.replace(self, few=few)

    def drawn(self, count: int, seed: int = 8, /, **options: Between | Sequence[Any]) -> pd.DataFrame:
        """Random cases, the same on every run."""
        rng = np.random.default_rng(seed)
        columns: dict[str, Any] = {}
        for name, option in options.items():
            if isinstance(option, Between):
                values = np.exp(rng.uniform(np.log(option.low), np.log(option.high), count))
                columns[name] = values.round() if isinstance(option.low, int) else values
            else:
                columns[name] = [option[at] for at in rng.integers(len(option), size=count)]
        return pd.DataFrame(columns)

    def _errors(self, name: str, ours: pd.Series, theirs: pd.Series) -> Any:
        return (
            (ours - theirs).abs().fillna(np.inf)[theirs.notna()]
            if self.model.metric(name).share
            else relative(ours, theirs)
        )

    def against_simulation(
        self, what: str, cases: pd.DataFrame, bounds: Mapping[str, Within], start: Model | None = None, **options: int
    ) -> Iterator[Row]:
        """The cases are drawn here, and so were not seen when the formulas were written."""
        table = sweep(start or self.model(), self.some(cases), method="check", options={"replications": 2} | options)
        for name, within in bounds.items():
            yield Row(
                name, "prediction", what, OWN, True, self._errors(name, table[name], table[f"sim_{name}"]), within
            )

    def against_table(
        self, peer: str, cases: pd.DataFrame, bounds: Mapping[str, tuple[Within, Within]], start: Model | None = None
    ) -> Iterator[Row]:
        """Each metric has the prediction's bound and the simulation's. The table was in view as both were written."""
        for at, (method, verb) in enumerate([("prediction", "predict"), ("simulation", "simulate")]):
            options = {"replications": 2} if self.quick and at else {}
            table = sweep(start or self.model(), self.some(cases), method=verb, options=options)
            for name, pair in bounds.items():
                yield Row(
                    name, method, peer, OUTSIDE, False, self._errors(name, table[name], table[f"ref_{name}"]), pair[at]
                )

    def left_out(self, metric: str, what: str, fits: Any, within: Within, inner: bool = True) -> Row:
        """Each point as predicted by a fit that did not see it; without the ends, if `inner`."""
        pairs = [(fit.left_out[metric], fit.data[metric]) for fit in fits]
        errors = [relative(ours, theirs)[slice(1, -1) if inner else slice(None)] for ours, theirs in pairs]
        return Row(metric, "fit", what, HARDWARE, True, np.concatenate(errors), within)

    def groups(self, table: pd.DataFrame, by: str) -> list[pd.DataFrame]:
        """All the groups, or in a quick trial the last."""
        return [rows for _, rows in table.groupby(by)][-1 if self.quick else 0 :]


class Claim(NamedTuple):
    """What a paper claims, beside our figure. A claim is never a target, so none can fail."""

    system: str
    quantity: str
    claimed: float
    ours: float
    unit: str
    note: str
    source: str


def published(system: str, quantity: str, ours: float, note: str, condition: str = "") -> Claim:
    rows = dataset("published_figures").fillna({"condition": ""})
    row = rows[
        (rows["system"] == system) & (rows["quantity"] == quantity) & rows["condition"].str.startswith(condition)
    ].iloc[0]
    return Claim(system, f"{quantity} {condition}".strip(), row["value"], ours, row["unit"], note, row["source"])
