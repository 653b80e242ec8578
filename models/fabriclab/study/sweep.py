"""`sweep`: a model over a grid or a table of cases, as a tidy DataFrame."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from fabriclab.core.errors import FabriclabError, located, unknown
from fabriclab.core.files import PathLike
from fabriclab.core.model import Model
from fabriclab.study.cases import batches, grid, load_cases, points_of
from fabriclab.study.check import cross_check

METHODS = ("predict", "simulate", "check")


def sweep(
    model: Model,
    cases: pd.DataFrame | PathLike | None = None,
    /,
    *,
    method: str = "predict",
    seed: int = 0,
    options: Mapping[str, Any] | None = None,
    **axes: Any,
) -> pd.DataFrame:
    """A row for each combination of the values given: `sweep(nic, connections=[256, 4096], policy=["lru", "fifo"])`.

    `cases`, a DataFrame or a CSV file, gives a case a row; its other columns pass through.
    `method` is "predict", "simulate" or "check", and `options` go to `simulate`. Every point uses the same
    `seed`, so a row does not depend on the others, and differences between rows are less noisy.
    """
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    require_single(model, "sweep")
    frame = grid(model, axes, None if cases is None else load_cases(model, cases))
    return beside(frame, evaluate(model, frame, method, seed, options or {}))


def require_single(model: Model, verb: str) -> None:
    if not isinstance(model, Model):
        raise FabriclabError(f"{verb} needs a model with its parameters, such as Rnic(), not {model!r}")
    if model.array_shape:
        raise FabriclabError(f"{verb} starts from a single point, but this model holds arrays: {model!r}")


def evaluate(model: Model, cases: pd.DataFrame, method: str, seed: int, options: Mapping[str, Any]) -> pd.DataFrame:
    """The results of checked cases, in their order."""
    parts = []
    if method == "predict":
        for positions, batch in batches(model, cases):
            frame = batch.predict().to_frame().drop(columns=list(model.parameters()), errors="ignore")
            parts.append((frame if batch.array_shape else frame.loc[[0] * len(positions)]).set_axis(positions))
    else:
        points = points_of(model, cases)
        for position, point in points.items():  # refuse an oversized case before spending time on the others
            with located(cases.index[position]):
                point.checked_plan(**{name: value for name, value in options.items() if name != "progress"})
        quiet = None if options.get("progress") and len(points) > 1 else True
        for position, point in tqdm(points.items(), unit=" cases", delay=2, leave=False, disable=quiet):
            result = point.simulate(seed, **options) if method == "simulate" else cross_check(point, seed, **options)
            parts.append(result.to_frame().set_axis([position]))
    return in_order(parts)


def in_order(parts: list[pd.DataFrame]) -> pd.DataFrame:
    """Results for some rows each, indexed by position, as one table."""
    results = pd.concat(parts).sort_index()
    return results.fillna({"caveat": ""}) if "caveat" in results else results


def beside(cases: pd.DataFrame, results: pd.DataFrame) -> pd.DataFrame:
    """The cases and their results. An input column that has a result's name is kept as `measured_` that name."""
    kept = cases.reset_index(drop=True)
    for name in np.intersect1d(kept.columns.astype(str), results.columns):
        renamed = f"measured_{name}"
        while renamed in kept:
            renamed = f"measured_{renamed}"
        kept = kept.rename(columns={name: renamed})
    return pd.concat([kept, results.reset_index(drop=True)], axis=1)
