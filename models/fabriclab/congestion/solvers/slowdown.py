"""A queueing estimate of each flow's slowdown, from the load on the links of its path."""

import itertools
from typing import Any

import numpy as np
import pandas as pd
import sympy as sp
from numpy.typing import NDArray

from fabriclab.congestion.base import W0, C, d, h
from fabriclab.congestion.inputs.settings import HEADER, PAYLOAD, Settings
from fabriclab.core.formulas import Formula, Sheet
from fabriclab.core.queueing import gamma_mixture_quantile

BUSIEST = 0.9
SIZE_BINS = (0, 1e3, 3e3, 1e4, 3e4, 1e5, 3e5, 1e6, 3e6, 1e7, np.inf)
S, links, t_ideal, busy, crowded, M, m2, level, eta, t_queue, t_share, slowdown, shape = sp.symbols(
    "S n t_ideal rho_sum rho2_sum M m_2 q_stand u t_queue t_share s k"
)
PER_FLOW = [
    Formula(
        t_ideal,
        links * (2 * d + PAYLOAD / C) + (S + HEADER * sp.ceiling(S / PAYLOAD)) / C,
        "A flow of $S$ bytes on $n$ empty links",
    ),
    Formula(
        t_queue,
        (busy * m2 / 2 + crowded * level) / C,
        r"At each switch, a packet waits for the rest of other flows' first windows: $m_2 = E[\min(S, W_0)^2] / E[S]$. "
        r"With the chance $\rho^2$ two flows are there, and it meets ECN's standing queue",
    ),
    Formula(
        t_share,
        S * h / C * (M / eta - 1) * (S + W0 / 2) / (S + W0),
        "A long flow shares its most crowded link with $M - 1$ others, the mean of the largest of the links' "
        "geometric counts. Its first window goes at line rate",
    ),
    Formula(slowdown, 1 + (t_queue + t_share) / t_ideal, "Its mean slowdown"),
    Formula(
        shape,
        sp.S.Half + 2 * S / (S + W0),
        "The excess has a gamma distribution, narrower for a flow that lasts longer",
    ),
]


def estimate(
    settings: Settings, sizes: Any, loads: NDArray[np.float64], others: NDArray[np.float64], weights: Any
) -> pd.DataFrame:
    """A row a flow. `loads` are its links', or nan, and `others` their shares that come in by another port."""
    window = settings.link_rate * settings.round_trip
    feedback, share = settings.scheme.feedback, np.nan_to_num(np.minimum(loads, BUSIEST))
    others = share * np.nan_to_num(others)
    # Many flows have the same loads, and a weighted sum tells the rows apart.
    _, first, which = np.unique(share @ np.sqrt([2, 3, 5, 7, 11, 13]), return_index=True, return_inverse=True)
    sharing: Any = 1 + sum(1 - np.prod(1 - share[first] ** count, axis=1) for count in range(1, 64))
    # News that comes back on ACKs takes half as long, so a queue is answered a quarter of a round trip sooner.
    unchecked = np.minimum(sizes, window * (0.75 if feedback == "ack_telemetry" else 1)).astype(float)
    # A marked queue swings above its threshold, unless the windows end first. Both factors come from our simulator.
    standing = min(1.5 * settings.ecn_min, 0.75 * window if settings.scheme.windowed else np.inf) * (feedback == "ecn")
    given = {
        S: sizes,
        links: np.sum(loads >= 0, axis=1),
        busy: others.sum(axis=1),
        crowded: (others * share).sum(axis=1),
    }
    given |= {M: sharing[which.ravel()], m2: weights @ unchecked**2 / (weights @ sizes), level: standing, W0: window}
    given |= {C: settings.link_rate, d: settings.link_delay, h: 1 + settings.header / PAYLOAD}
    sheet = Sheet(PER_FLOW, given | {eta: 1 if feedback == "ecn" else settings.target_utilisation})
    return pd.DataFrame(
        {
            "size": sizes,
            "ideal_time": sheet[t_ideal],
            "slowdown": sheet[slowdown],
            "shape": sheet[shape],
            "weight": weights,
        }
    )


def quantile(flows: pd.DataFrame, share: float) -> float:
    flows = flows.iloc[:: max(1, len(flows) // 2000)]
    shapes, weights = flows["shape"].to_numpy(), flows["weight"].to_numpy()
    scales = np.maximum(flows["slowdown"].to_numpy() - 1, 1e-12) / shapes
    return 1 + gamma_mixture_quantile(share, weights, 0.0, shapes, scales, 30 * np.max(scales * shapes))


def by_size(flows: pd.DataFrame, percentile: Any) -> pd.DataFrame:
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
