"""A queueing estimate of each flow's slowdown in a fat tree, from the load on the links of its path."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from fabriclab.congestion.formulas import fat_tree as f
from fabriclab.congestion.formulas.links import W0, C, d, h
from fabriclab.congestion.inputs import workloads
from fabriclab.congestion.inputs.settings import PAYLOAD, Settings
from fabriclab.congestion.inputs.workloads import EVEN_SHARES, Tree
from fabriclab.core.formulas import Sheet
from fabriclab.core.parameters import Array
from fabriclab.core.queueing import gamma_mixture_quantile

_BUSIEST = 0.9  # a link's load counts as no more than this
_MOST_SHARING = 64  # the sum over the number of flows on a link stops here
_FLOWS_FOR_A_PERCENTILE = 2000  # a longer list is thinned to about this many


@dataclass(frozen=True)
class Estimate:
    """`flows` has a row for each flow, or kind of flow. Indexing by a metric's name works out that metric alone."""

    flows: pd.DataFrame
    utilisation: float

    def __getitem__(self, metric: str) -> float:
        if metric == "utilisation":
            return self.utilisation
        if metric == "mean_slowdown":
            return float(np.average(self.flows["slowdown"], weights=self.flows["weight"]))
        return quantile(self.flows, {"p95_slowdown": 0.95, "p99_slowdown": 0.99}[metric])


class _Paths(NamedTuple):
    """A row for each flow, or kind of flow, and in the last two a column for each link of its path."""

    sizes: Array
    weights: Array  # how common it is
    loads: Array  # from other flows; nan past the path's end
    others: Array  # the share of that load which comes in by another port


def estimate(settings: Settings, tree: Tree) -> Estimate:
    wire = (PAYLOAD + settings.header + settings.ack) / PAYLOAD  # bytes on a link for each byte of payload
    if tree.flows is None:
        load, span, paths = tree.load, tree.duration, _typical_paths(tree, wire)
    else:
        span = workloads.arrival_span(tree.flows, settings.link_rate)
        paths = _listed_paths(tree.flows, int(tree.radix), wire, capacity=settings.link_rate * span)
        load = paths.sizes.sum() / (settings.link_rate * span) / (tree.radix**3 / 4)
    # A run that starts empty still owes some work when its arrivals end, so its links carry less than is offered.
    sizes, weights = paths.sizes.astype(float), paths.weights
    owed = float(weights @ sizes**2 / (2 * weights @ sizes)) * (1 + 1 / (1 - min(load, _BUSIEST)))
    carried = 1 / (1 + owed / (settings.link_rate * span))
    flows = _slowdowns(settings, paths._replace(loads=paths.loads * carried))
    return Estimate(flows, utilisation=min(1.0, load * wire * carried))


def quantile(flows: pd.DataFrame, share: float) -> float:
    """The slowdown below which that share of the flows lie, if each flow's excess has a gamma distribution."""
    flows = flows.iloc[:: max(1, len(flows) // _FLOWS_FOR_A_PERCENTILE)]
    shapes, weights = flows["shape"].to_numpy(), flows["weight"].to_numpy()
    scales = np.maximum(flows["slowdown"].to_numpy() - 1, 1e-12) / shapes
    return 1 + gamma_mixture_quantile(share, weights, 0.0, shapes, scales, 30 * np.max(scales * shapes))


def _typical_paths(tree: Tree, wire: float) -> _Paths:
    """Every size on each of three kinds of path: under one edge switch, within a pod, and across the core."""
    radix, half, count = tree.radix, tree.radix / 2, len(EVEN_SHARES)
    kinds = np.array([half - 1, half**2 - half, (radix - 1) * half**2]) / (radix * half**2 - 1)
    edge, core = 1 - kinds[0], kinds[2]  # the shares of the traffic that rise above an edge switch, and to the core
    paths = [[1, 1, *[np.nan] * 4], [1, edge, edge, 1, np.nan, np.nan], [1, edge, core, core, edge, 1]]
    loads = np.repeat(paths, count, axis=0) * tree.load * wire
    others = np.array([0, *[1 - 1 / half] * 2, *[1 - 1 / radix] * 3]) * np.ones_like(loads)
    sizes = np.tile(workloads.sizes_at(tree.workload, EVEN_SHARES), len(kinds))
    return _Paths(sizes, np.repeat(kinds, count), loads, others)


def _listed_paths(flows: pd.DataFrame, radix: int, wire: float, capacity: float) -> _Paths:
    """Route every flow of a list. `capacity` is the bytes that a link can carry while they arrive."""
    nodes, sizes = workloads.routes(flows, radix, np.random.default_rng(0)), flows["size"].to_numpy()
    offered = sizes * wire / capacity
    used, count = nodes[:, 1:] >= 0, nodes.max() + 2
    links = (nodes[:, :-1] + 1) * count + nodes[:, 1:] + 1
    turns = links * count + np.column_stack([np.zeros(len(nodes), int), nodes[:, :-2] + 1])

    def total(keys: Array) -> Array:
        which = np.unique(keys, return_inverse=True)[1].reshape(keys.shape)
        return np.bincount(which.ravel(), (offered[:, None] * used).ravel())[which]

    on_link = total(links)
    loads = np.maximum(on_link - offered[:, None], 0)
    others = (on_link - total(turns)) / np.maximum(loads, 1e-12)
    return _Paths(sizes, np.ones(len(flows)), np.where(used, loads, np.nan), np.where(used, others, 0).clip(0, 1))


def _slowdowns(settings: Settings, paths: _Paths) -> pd.DataFrame:
    """Apply the formulas of one flow to all of them."""
    sizes, weights = paths.sizes, paths.weights
    window = settings.link_rate * settings.round_trip
    feedback, share = settings.scheme.feedback, np.nan_to_num(np.minimum(paths.loads, _BUSIEST))
    others = share * np.nan_to_num(paths.others)
    # Many flows have the same loads, and a weighted sum tells the rows apart.
    _, first, which = np.unique(share @ np.sqrt([2, 3, 5, 7, 11, 13]), return_index=True, return_inverse=True)
    sharing = 1 + np.sum([1 - np.prod(1 - share[first] ** count, axis=1) for count in range(1, _MOST_SHARING)], axis=0)
    # News that comes back on ACKs takes half as long, so a queue is answered a quarter of a round trip sooner.
    unchecked = np.minimum(sizes, window * (0.75 if feedback == "ack_telemetry" else 1)).astype(float)
    # A marked queue swings above its threshold, unless the windows end first. Both factors come from our simulator.
    standing = min(1.5 * settings.ecn_min, 0.75 * window if settings.scheme.windowed else np.inf) * (feedback == "ecn")
    given = {
        f.S: sizes,
        f.links: np.sum(paths.loads >= 0, axis=1),
        f.busy: others.sum(axis=1),
        f.crowded: (others * share).sum(axis=1),
        f.M: sharing[which.ravel()],
        f.m2: weights @ unchecked**2 / (weights @ sizes),
        f.level: standing,
        f.eta: 1 if feedback == "ecn" else settings.target_utilisation,
        W0: window,
        C: settings.link_rate,
        d: settings.link_delay,
        h: 1 + settings.header / PAYLOAD,
    }
    sheet = Sheet(f.PER_FLOW, given)
    columns = {"ideal_time": sheet[f.t_ideal], "slowdown": sheet[f.slowdown], "shape": sheet[f.shape]}
    return pd.DataFrame({"size": sizes, **columns, "weight": weights})
