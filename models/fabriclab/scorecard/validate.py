"""`validate`: the scorecard."""

import importlib
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from fabriclab.core import catalogue, display
from fabriclab.core.errors import FabriclabError
from fabriclab.core.model import Model
from fabriclab.core.parameters import Number
from fabriclab.scorecard.forecasts import forecast_rows
from fabriclab.study.check import cross_check
from fabriclab.study.evidence import OWN, Claim, Row, Trial, Within, relative
from fabriclab.study.fitting.result import percent

_SHARES = {0.5: "median", 0.9: "9 in 10", 1.0: "all"}


def _around_its_defaults(trial: Trial) -> Iterator[Row]:
    """For a model of the user's own: its defaults, and each number halved and doubled."""
    start, models = trial.model(), [trial.model()]
    for name, value in start.in_use().items():
        for factor in (0.5, 2) if isinstance(start.parameter(name), Number) and value and math.isfinite(value) else ():
            try:
                models.append(start.replace(**{name: value * factor}))
            except FabriclabError:
                continue
    checks = [cross_check(model) for model in (models[:5] if trial.quick else models)]
    for metric in (metric for metric in start.metrics if metric.simulated and metric.tolerance):
        errors = relative(
            *np.transpose([(each.prediction[metric.name], each.simulation[metric.name]) for each in checks])
        )
        yield Row(metric.name, "prediction", "cases round its defaults", OWN, False, errors, Within(metric.tolerance))


def _evidence(model: type[Model], suffix: str = "") -> Any:
    """The function that is named after a built-in model in its family's `evidence`, if there is one."""
    if model not in catalogue.built_in().values():
        return None
    family = model.__module__.split(".")[1]
    name = model.model_name().replace("-", "_") + suffix
    return getattr(importlib.import_module(f"fabriclab.{family}.evidence"), name, None)


def _claims(models: Iterable[type[Model]], quick: bool) -> pd.DataFrame:
    rows = [claim for model in models if (claims_of := _evidence(model, "_claims")) for claim in claims_of(quick)]
    return pd.DataFrame(rows, columns=Claim._fields).astype({"claimed": float, "ours": float})


def _summary(model: type[Model], row: Row) -> dict[str, object]:
    errors = np.sort(np.asarray(row.errors, float))
    # The share is rounded down to whole cases, so that a quick run is held to no more than a full one.
    needed = max(1, math.floor(len(errors) * row.within.share))
    at_the_bound = np.median(errors) if row.within.share == 0.5 else errors[needed - 1]
    return {
        "model": model.model_name(),
        "metric": row.metric,
        "method": row.method,
        "against": row.against,
        "evidence": row.evidence,
        "sample": "held out" if row.held_out else "in sample",
        "cases": len(errors),
        "median_error": np.median(errors),
        "worst_error": errors[-1],
        "tolerance": row.within.tolerance,
        "tolerance_for": _SHARES[row.within.share],
        "tested_error": at_the_bound,
        "passed": bool(at_the_bound <= row.within.tolerance + 1e-12),
    }


@dataclass(frozen=True, repr=False)
class Scorecard:
    """`table` has a row a comparison, and `claims` a row for each figure that a paper claims. False if a row fails."""

    table: pd.DataFrame
    claims: pd.DataFrame

    def __bool__(self) -> bool:
        return bool(self.table["passed"].all())

    def _tables(self) -> list[display.Rows]:
        shown = self.table.assign(
            median=self.table["median_error"].map(percent),
            worst=self.table["worst_error"].map(percent),
            tolerance=self.table["tolerance_for"]
            + " "
            + self.table["tolerance"].map("{:.3g}".format).astype(float).map(lambda each: f"{each * 100:g}%"),
            verdict=np.where(self.table["passed"], "pass", "FAIL"),
        )[
            [
                "model",
                "metric",
                "method",
                "against",
                "evidence",
                "sample",
                "cases",
                "median",
                "worst",
                "tolerance",
                "verdict",
            ]
        ]
        papers = self.claims.assign(**{name: self.claims[name].map("{:.4g}".format) for name in ("claimed", "ours")})
        return [[list(each), *each.astype(str).to_numpy().tolist()] for each in (shown, papers) if len(each)]

    def _verdict(self) -> str:
        return f"{self.table['passed'].sum()} of {len(self.table)} comparisons are within their tolerance."

    def __repr__(self) -> str:
        return "\n\n".join([*map(display.aligned, self._tables()), self._verdict()])

    def _repr_markdown_(self) -> str:
        return "\n\n".join([*map(display.markdown_table, self._tables()), self._verdict()])


def validate(*models: type[Model], quick: bool = False, progress: bool = False) -> Scorecard:
    """Run models against their evidence: their own simulation, outside simulators and hardware.

    Parameters
    ----------
    *models : classes of model
        The default is all that are built in, which takes some minutes.
    quick : bool, optional
        Take only a few cases of each comparison.
    progress : bool, optional
        Show a progress bar.

    Returns
    -------
    Scorecard
        Its `table` has a row a comparison. It is false if one misses its tolerance.

    Examples
    --------
    >>> import fabriclab as fl
    >>> bool(fl.validate(fl.Queue, quick=True))
    True
    """
    for model in (each for each in models if not (isinstance(each, type) and issubclass(each, Model))):
        raise FabriclabError(f"validate takes classes of model, such as Rnic, not {model!r}")
    chosen, rows = models or tuple(catalogue.built_in().values()), []
    for model in tqdm(chosen, unit=" models", delay=2, leave=False, disable=None if progress else True):
        rows_of = _evidence(model) or _around_its_defaults
        own = [_summary(model, row) for row in rows_of(Trial(model, quick))]
        if not own:
            raise FabriclabError(
                f"{model.model_name()} states no tolerance for a simulated metric, so nothing can be checked"
            )
        rows += own
    if not models:
        rows += [_summary(chosen[0], row) | {"model": "forecast"} for row in forecast_rows(Trial(chosen[0], quick))]
    return Scorecard(pd.DataFrame(rows), _claims(chosen, quick))
