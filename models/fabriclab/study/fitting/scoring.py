"""A fit's errors: on the rows that it saw, and on rows left out."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from fabriclab.core.model import Model
from fabriclab.core.traits import Estimate
from fabriclab.study.cases import batches, columns_of
from fabriclab.study.fitting.least_squares import signed_errors
from fabriclab.study.fitting.result import Fit, Score

_MOST_FOLDS = 12
_MOST_QUICK_FOLDS = 40


def _together(model: Model, rows: pd.DataFrame) -> list[str]:
    named = [name for name in model.fitting.held_out_by if name in rows]
    return named or [name for name in rows if name in model.parameters()]


def folds(model: Model, rows: pd.DataFrame, quick: bool = False) -> np.ndarray:
    """The fold of each row. Rows at the same setting are left out together."""
    together = _together(model, rows)
    groups = rows.groupby(together, dropna=False).ngroup().to_numpy() if together else np.arange(len(rows))
    return groups % (_MOST_QUICK_FOLDS if quick else _MOST_FOLDS)


def _measured(model: Model, rows: pd.DataFrame) -> pd.DataFrame:
    return rows[[metric.name for metric in model.metrics if metric.name in rows]].dropna(axis=1, how="all")


def predicted(model: Model, rows: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    values = np.empty((len(rows), len(names)))
    for positions, batch in batches(model, rows):
        result = batch.predict()
        for column, name in enumerate(names):
            values[positions, column] = result[name]
    return values


def errors(model: Model, rows: pd.DataFrame, values: np.ndarray | None = None) -> np.ndarray:
    """[row, metric]: the log ratio of those values, or else the model's, to the data; for a share, the difference."""
    measured = _measured(model, rows)
    values = predicted(model, rows, list(measured)) if values is None else values
    shares = [model.metric(name).share for name in measured]
    return np.minimum(signed_errors(values, measured.to_numpy(float), shares), 50)


def scored(
    model: Model,
    estimates: Mapping[str, Estimate],
    notes: list[str],
    rows: pd.DataFrame,
    refits: Iterable[tuple[np.ndarray, Model]],
) -> Fit:
    """`refits` has masks of rows, each with a model that was fitted without them."""
    names = list(_measured(model, rows))
    left_out = np.full((len(rows), len(names)), np.nan)
    for mask, refit in refits:
        left_out[mask] = predicted(refit, rows[mask], names)
    varied = [rows[name] for name in _together(model, rows) if pd.api.types.is_numeric_dtype(rows[name])]
    varied = [each for each in varied if each.nunique() > 1]
    inner = np.all([(each > each.min()) & (each < each.max()) for each in varied], axis=0) & np.ones(len(rows), bool)

    def sizes(signed: np.ndarray) -> pd.Series:
        return pd.Series(
            np.abs(np.where([model.metric(name).share for name in names], signed, np.expm1(signed))).ravel()
        )

    seen, unseen = sizes(errors(model, rows)).dropna(), errors(model, rows, left_out)
    score = Score(len(seen), seen.median(), sizes(unseen).median(), sizes(unseen[inner]).median(), sizes(unseen).max())
    data = rows[[name for name in rows if name in columns_of(model)]].reset_index(drop=True)
    return Fit(model, estimates, score, notes, data, pd.DataFrame(left_out, columns=names))
