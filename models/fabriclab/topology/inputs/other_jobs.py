"""Other people's jobs: where they run on a given day, and what they leave of each link."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fabriclab.core.errors import FabriclabError, located
from fabriclab.core.parameters import Array, Name, Number
from fabriclab.engine.flows import Others
from fabriclab.readers.tables import in_file, load_table, refuse_first
from fabriclab.topology.inputs.placement import NODE, nodes_in
from fabriclab.topology.inputs.traffic import Demand, round_a_cycle
from fabriclab.topology.inputs.wiring import Wiring

Jobs = dict[str, Array]  # a row a node: `job`, `node`, and if they are known, its `load` and its `target`
_LOAD = Number(None, "The share of its link that a node tries to fill", at_most=1)
# The shares of a node's link at which the max-min fair rate is tabulated, to be interpolated between them.
_LEVELS = np.append(0, np.geomspace(1 / 64, 1, 25))


def load_jobs(source: Any) -> pd.DataFrame:
    """A row for each node of each job. A column `nodes` may list a job's in one row."""
    known = {"job": Name(None, "A job"), "node": NODE, "nodes": Name(None, "Its nodes"), "load": _LOAD, "target": NODE}
    if isinstance(source, pd.DataFrame) and source.empty and "node" in source:  # a day without other jobs
        return pd.DataFrame(columns=["job", "node", "load", "target"], dtype=int)
    table = load_table(source, known, ["job"])
    with in_file(source):
        if "node" not in table and "nodes" not in table:
            raise FabriclabError("there is no column 'node'; expected job, and node or nodes")
        if "node" not in table:
            lists = []
            for line, text in zip(table["line"], table["nodes"], strict=True):
                with located(f"line {line}: nodes"):
                    lists.append(nodes_in(text))
            table = table.loc[table.index.repeat(list(map(len, lists)))].assign(node=np.concatenate(lists))
        refuse_first(table, table["node"].duplicated(), "node {node} is listed twice")
        if "target" in table:
            refuse_first(table, ~table["target"].isin(table["node"]), "the target {target} is no node of these jobs")
    return table[[name for name in ("job", "node", "load", "target", "line") if name in table]].reset_index(drop=True)


def _shares_around(mean: float, rng: np.random.Generator, count: int | None = None) -> Any:
    """Shares that are uniform, over as wide a range as that mean allows."""
    return mean + min(mean, 1 - mean) * rng.uniform(-1, 1, count)


def scheduled(free: Array, occupancy: float, mean_size: float, packed: bool, rng: np.random.Generator) -> Jobs:
    """Jobs of geometric sizes, which on average fill that share of the free nodes."""
    busy = round(_shares_around(occupancy, rng) * len(free))
    nodes = np.roll(free, rng.integers(len(free) or 1)) if packed else rng.permutation(free)
    return {"job": np.cumsum(rng.random(busy) < 1 / mean_size), "node": nodes[:busy]}


def with_traffic(jobs: Jobs, mean_load: float, rng: np.random.Generator) -> Jobs:
    """Draws the loads and targets that are not known. Each node sends to one other of its job, at the job's load."""
    _, job = np.unique(jobs["job"], return_inverse=True)
    loads, targets = _shares_around(mean_load, rng, job.max(initial=0) + 1), jobs["node"].copy()
    for each in range(len(loads)):
        targets[job == each] = round_a_cycle(jobs["node"][job == each], rng)
    return {"load": loads[job], "target": targets} | jobs


class Day:
    """The others' flows on one day. They keep the routes that suit them before our job starts."""

    def __init__(self, jobs: Jobs, wiring: Wiring) -> None:
        sends = (jobs["node"] != jobs["target"]) & (jobs["load"] > 0)
        demand = Demand(jobs["node"][sends], jobs["target"][sends], jobs["load"][sends] * wiring.link_rate)
        self.wiring, self.others = wiring, Others(wiring.adapted(demand).paths(*demand[:2]), demand.sizes)
        self.offered = self.others.paths.loads(demand.sizes, len(wiring.capacity))

    @cached_property
    def _carried(self) -> Array:
        """[link, level]: the others' rate there, if none may pass that share of a node's link."""
        (flows, links, shares), wanted = self.others
        capacity, crowding = self.wiring.capacity, np.ones(len(wanted))
        np.maximum.at(crowding, flows, (self.offered / capacity)[links])
        rates = np.minimum((wanted / crowding)[:, None], _LEVELS * self.wiring.link_rate)
        return sparse.coo_array((shares, (links, flows)), (len(capacity), len(wanted))) @ rates

    def rate(self, shares: Array) -> float:
        """The max-min fair rate of our busiest node, if each link carries so many `shares` of that."""
        used, rates = np.flatnonzero(shares), _LEVELS * self.wiring.link_rate
        fullest = ((shares[used, None] * rates + self._carried[used]) / self.wiring.capacity[used, None]).max(axis=0)
        return float(np.interp(1, fullest, rates))


def after_a_quiet_day(days: Iterable[Day]) -> Iterator[Day | None]:
    """None, which stands for a day without other jobs, and then those days."""
    yield None
    yield from days


def background_load(wiring: Wiring, loads: Array, day: Day | None) -> float:
    """The others' demand on the links between switches, as a share of capacity, weighted by our job's `loads`."""
    inner = slice(2 * wiring.nodes, None)
    if not day or not loads[inner].any():
        return 0.0
    return float(np.average((day.offered / wiring.capacity)[inner], weights=loads[inner]))
