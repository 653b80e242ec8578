"""The layout of the tables of flows, which the prediction and the simulation both fill in."""

import itertools
from collections.abc import Callable

import numpy as np
import pandas as pd

from fabriclab.core.parameters import Array

SIZE_BINS = (0, 1e3, 3e3, 1e4, 3e4, 1e5, 3e5, 1e6, 3e6, 1e7, np.inf)


def per_flow(flows: pd.DataFrame, ideal: Array, times: Array) -> pd.DataFrame:
    """The flows with their completion times. A list's own `ideal_ns` takes the place of `ideal`."""
    ideal = flows["ideal_ns"] * 1e-9 if "ideal_ns" in flows else ideal
    return flows.drop(columns="line", errors="ignore").assign(
        ideal_time=ideal, completion_time=times, slowdown=np.maximum(1, times / ideal)
    )


def by_size(flows: pd.DataFrame, percentile: Callable[[pd.DataFrame, float], float]) -> pd.DataFrame:
    """A row for each band of sizes, blank if no flow is in it."""
    rows = []
    for above, largest in itertools.pairwise(SIZE_BINS):
        part = flows[(flows["size"] > above) & (flows["size"] <= largest)]
        rows.append(
            {"smallest": int(above) + 1, "largest": largest, "share": part["weight"].sum() / flows["weight"].sum()}
        )
        values = [np.nan] * 3
        if len(part):
            values = [
                np.average(part["slowdown"], weights=part["weight"]),
                percentile(part, 0.95),
                percentile(part, 0.99),
            ]
        rows[-1] |= zip(["mean_slowdown", "p95_slowdown", "p99_slowdown"], values, strict=True)
    return pd.DataFrame(rows)
