"""Dragonfly+ with other people's traffic: how much a job's time varies, and how to foresee it."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
import sympy as sp

from fabriclab.core.errors import FabriclabError, located
from fabriclab.core.fields import choice, number, table
from fabriclab.core.formulas import Formula
from fabriclab.core.parameters import Array, Numeric
from fabriclab.core.pointwise import at_points
from fabriclab.core.simulation import Plan, Run, setting
from fabriclab.core.traits import Metric
from fabriclab.topology.base import ASSUMPTIONS, METRICS, Topology
from fabriclab.topology.formulas import dragonfly as f
from fabriclab.topology.formulas.common import t_hop, tau
from fabriclab.topology.inputs import other_jobs
from fabriclab.topology.inputs.days import days_table, slowdown_metrics
from fabriclab.topology.inputs.dragonfly_wiring import DragonflyWiring
from fabriclab.topology.inputs.other_jobs import Day, Jobs, load_jobs
from fabriclab.topology.inputs.placement import MOST_NODES, POLICIES, refuse_unknown
from fabriclab.topology.inputs.traffic import PATTERNS, Pattern
from fabriclab.topology.simulator.flows import play_days
from fabriclab.topology.solvers import estimates, loads

Routing = Literal["minimal", "valiant", "adaptive"]
OtherPlacement = Literal["random", "packed"]
_EVENTS_A_REPLICATION = 5e7  # by default, a replication plays as many days as this allows, from 10 to 100


def _count(default: int | None, meaning: str, symbol: sp.Symbol, span: tuple[int, int], most: int = MOST_NODES) -> Any:
    return number(default, meaning, symbol, whole=True, at_least=1, at_most=most, span=span)


class DragonflyPlus(Topology):
    """A job on a Dragonfly+ beside other people's jobs, and the spread of its slowdown from day to day."""

    groups: Numeric = _count(8, "Groups, each linked to every other", f.g, (2, 24), most=1024)
    leaves: Numeric = _count(4, "Leaf switches in a group", f.leaves, (1, 24))
    nodes_per_leaf: Numeric = _count(4, "Nodes on a leaf", f.per_leaf, (1, 24))
    spines: Numeric = _count(4, "Spine switches in a group, each linked to each of its leaves", f.spines, (1, 24))
    global_links: Numeric = _count(2, "Links between two groups", f.links, (1, 24))
    installed_nodes: Numeric | None = _count(
        None, "Nodes in the machine, if its last group is not full", f.N, (113, 128)
    )
    switch_link_rate: Numeric | None = number(
        None,
        "Bandwidth of a link between switches. The default is link_rate",
        f.C_switch,
        "B/s",
        positive=True,
        span=(1.25e9, 1e11),
    )
    routing: Routing = choice(
        "adaptive",
        "minimal goes direct, valiant through a third group, and adaptive detours when the direct link is full",
        get_args(Routing),
    )
    occupancy: Numeric = number(
        0, "Mean share of the remaining nodes that run other jobs", sp.Symbol("rho"), at_most=1, span=(0, 1)
    )
    other_load: Numeric = number(
        0.5,
        "Mean share of its link that a node of another job tries to fill",
        sp.Symbol("lambda"),
        at_most=1,
        span=(0, 1),
    )
    other_size: Numeric | None = _count(
        None, "Mean nodes in another job. The default is half the machine", sp.Symbol("P_other"), (2, 128)
    )
    other_placement: OtherPlacement = choice("random", "How the other jobs' nodes are chosen", get_args(OtherPlacement))
    other_jobs: pd.DataFrame | None = table(
        None, "The other jobs' nodes, if known. They replace occupancy, other_size and other_placement", load_jobs
    )
    days: Numeric = number(
        200,
        "Days of other jobs that a prediction draws at random",
        sp.Symbol("D"),
        whole=True,
        at_least=10,
        at_most=1e5,
        span=(16, 1024),
    )
    probe_traffic: Literal["same"] | Pattern = choice(
        "same", "Pattern of the probe, a short test run; same is the job's own", ("same", *PATTERNS)
    )
    probe_size: Numeric = number(
        "64 KiB", "Bytes in a message of the probe", sp.Symbol("m_probe"), "B", at_least=1, span=(1024, 2**20)
    )
    probe_time: Numeric | None = number(
        None,
        "The probe's measured time, for the table `estimates`",
        sp.Symbol("T_probe"),
        "s",
        positive=True,
        span=(1e-6, 1e-4),
    )

    metrics = (
        *METRICS,
        Metric(
            "slowdown_median", "Median of the job's time divided by its time on a quiet machine", f.S50, tolerance=0.1
        ),
        Metric("slowdown_p99", "99th percentile of that slowdown", f.S99, tolerance=0.2),
        Metric(
            "slowdown_variation",
            "The slowdown's standard deviation divided by its mean",
            f.variation,
            tolerance=0.25,
            negligible=0.02,
        ),
        Metric(
            "background_load",
            "Other jobs' demand on the switch links that the job uses",
            f.U,
            tolerance=0.1,
            negligible=0.01,
        ),
    )
    assumptions = (
        *ASSUMPTIONS,
        "A hop is a link: 2 within a leaf, 4 within a group, 5 between groups, and 6 through a third group's spine.",
        "Each node of another job sends steadily to one other of that job, and weighs as much as a node of ours.",
        "The occupancy and each job's load are uniform round their means, and last for a whole run. Times and loads "
        "are means over the days.",
    )
    _shaped_by = "groups, leaves and nodes_per_leaf"
    _not_shaping_loads = (*Topology._not_shaping_loads, "probe_traffic", "probe_size", "probe_time")

    @property
    def node_count(self) -> Numeric:
        return self.groups * self.leaves * self.nodes_per_leaf if self.installed_nodes is None else self.installed_nodes

    @property
    def has_neighbours(self) -> bool:
        return self.other_jobs is not None or bool(np.any(self.occupancy))

    def _group_size(self) -> int:
        return int(self.leaves * self.nodes_per_leaf)

    def _taken(self) -> Array:
        return super()._taken() if self.other_jobs is None else self.other_jobs["node"].to_numpy(int)

    def _check_shape(self) -> None:
        count, groups, size = np.broadcast_arrays(self.node_count, self.groups, self.leaves * self.nodes_per_leaf)
        if (odd := np.ceil(count / size) != groups).any():
            nodes, many, full = (int(each[odd][0]) for each in (count, groups, size))
            raise FabriclabError(
                f"installed_nodes: {nodes} do not end in the last of {many} groups of {full}; "
                f"expected from {(many - 1) * full + 1} to {many * full}"
            )
        super()._check_shape()
        with located("other_jobs"):
            refuse_unknown(self._taken(), int(count.min()))

    def wiring(self) -> DragonflyWiring:
        groups = int(self.groups)
        return DragonflyWiring(
            nodes=int(self.node_count),
            link_rate=float(self.link_rate),
            groups=groups,
            leaves=int(self.leaves),
            nodes_per_leaf=int(self.nodes_per_leaf),
            spines=int(self.spines),
            global_links=int(self.global_links),
            switch_link_rate=float(self.switch_link_rate or self.link_rate),
            adaptive=self.routing == "adaptive",
            direct=np.full((groups, groups), float(self.routing != "valiant" or groups < 3)),
        )

    # The other jobs

    def _jobs(self, nodes: Array, rng: np.random.Generator) -> Jobs:
        if self.other_jobs is None:
            free, size = np.setdiff1d(np.arange(int(self.node_count)), nodes), self.other_size or self.node_count / 2
            jobs = other_jobs.scheduled(free, float(self.occupancy), float(size), self.other_placement == "packed", rng)
        else:
            jobs = {name: column.to_numpy() for name, column in self.other_jobs.items()}
        return other_jobs.with_traffic(jobs, float(self.other_load), rng)

    def _days(self, nodes: Array, rng: np.random.Generator | None = None, most: float = math.inf) -> Iterator[Day]:
        wiring, count = self.wiring(), most if rng else min(most, float(self.days))
        if self._knows_all():
            count = count if rng else min(count, 1)
        rng = rng or np.random.default_rng([int(self.layout_seed), 1])
        while self.has_neighbours and (count := count - 1) >= 0:
            yield Day(self._jobs(nodes, rng), wiring)

    @property
    def draws_days(self) -> bool:
        return self.has_neighbours and not self._knows_all()

    def _knows_all(self) -> bool:
        """Whether the other jobs' loads and targets are given too, so that nothing is left to draw."""
        return self.other_jobs is not None and {"load", "target"} <= set(self.other_jobs)

    # The prediction

    def givens(self) -> dict[sp.Symbol, Numeric]:
        return {f.C_switch: self.link_rate} | super().givens() | {f.N: self.node_count}

    def _by_day(self) -> pd.DataFrame:
        profile = self._job_profile()
        return days_table(loads.job_times(self._network(), profile, float(self._size())), profile.background)

    def _own_formulas(self) -> Iterable[Formula]:
        yield Formula(tau, t_hop, "A hop")
        yield f.bisection()
        solver = at_points(self, lambda point: slowdown_metrics(point._by_day()))
        names = {metric.symbol: metric.name for metric in self.metrics}
        for symbol, shown in f.over_the_days().items():
            yield self._solved(symbol, shown, solver(names[symbol]), sampled=self.draws_days)

    def caveats(self) -> Iterable[tuple[Numeric, str]]:
        yield from super().caveats()
        yield self.probe_time is not None, "probe_time changes only the table 'estimates' (--show estimates)"
        if (
            self.has_neighbours
            and self.collective == "none"
            and (self._matrix() is not None or self.traffic == "hot_spot")
        ):
            yield True, "beside other jobs, the prediction is rough for messages of unequal sizes"
        if self.job_nodes is None and self.placement in POLICIES and self.other_jobs is None and self._matrix() is None:
            yield (
                np.greater(self.occupancy, 0),
                "the job fills the machine and leaves no node to others; give job_nodes",
            )

    def tabulate(self) -> dict[str, pd.DataFrame]:
        if self.array_shape:
            return {}
        tables = super().tabulate() | {"days": self._by_day()}
        by_basis = {} if self.other_jobs is None else {"jobs": self.from_jobs(self.other_jobs)}
        if self.probe_time is not None:
            by_basis["probe"] = self.from_probe(self.probe_time)[estimates.COLUMNS]
        if by_basis:
            tables["estimates"] = pd.concat(by_basis, names=["basis"]).reset_index(0).reset_index(drop=True)
        return tables

    # What a user asks

    def draw_jobs(self, seed: int = 0) -> pd.DataFrame:
        """One day's other jobs in full, for `other_jobs`. The prediction has not seen it."""
        rng = np.random.default_rng([setting("seed", seed, whole=True, at_most=2**53), 2])
        jobs = pd.DataFrame(self._jobs(self.nodes(), rng))[["job", "node", "load", "target"]]
        if not self.has_neighbours or self._ranks() == self.node_count:
            raise FabriclabError(
                "there are no other jobs to draw; give an occupancy, and fewer job_nodes than the machine has"
            )
        return jobs

    def from_jobs(self, jobs: Any) -> pd.DataFrame:
        """One row: the background load and the job's time, with its 90% range, from the other jobs' nodes."""
        days = self.replace(other_jobs=jobs, job_nodes=self._ranks(), placement=self.nodes())._by_day()
        return estimates.from_days(days)

    def probe(self) -> "DragonflyPlus":
        """The small exchange, on the job's own nodes, whose time `from_probe` takes."""
        own = (
            {}
            if self.probe_traffic == "same"
            else {"traffic": self.probe_traffic, "collective": None, "algorithm": None}
        )
        return self.replace(size=self.probe_size, job_nodes=self._ranks(), probe_time=None, **own)

    def from_probe(self, time: Numeric) -> pd.DataFrame:
        """A row for each measured time of the `probe`: the background load and the job's time, with its 90% range.

        Each is a straight line through the prediction's days, which stops at the values of a quiet machine.
        """
        self._givens_at_a_point()
        with located("probe_time"):
            measured = np.ravel(self.parameter("probe_time").parse(time))
        return estimates.from_probe(self._by_day(), self.probe()._by_day()["completion_time"].to_numpy(), measured)

    def rank_placements(self, candidates: Mapping[str, Any] | Sequence[Any] = POLICIES) -> pd.DataFrame:
        """A row for each placement, or for each of a mapping's by name. First is the quickest on a bad day."""
        self._givens_at_a_point()
        kind, rows = self.parameter("placement"), []
        if isinstance(candidates, str) or not len(candidates):
            raise FabriclabError("expected a list of placements, or a mapping from names to placements")
        for name, each in (
            candidates.items() if isinstance(candidates, Mapping) else ((None, each) for each in candidates)
        ):
            with located(name):
                placed = self.replace(placement=each, job_nodes=self._ranks())
            days, groups = placed._by_day(), len(np.unique(placed.nodes() // self._group_size()))
            times = {
                "completion_time": days["completion_time"].mean(),
                "p99_time": days["completion_time"].quantile(0.99),
            }
            rows.append(
                {"placement": name or kind.show(placed.placement), "groups": groups, **times, **slowdown_metrics(days)}
            )
        ranked = pd.DataFrame(rows).sort_values("p99_time", kind="stable", ignore_index=True)
        ranked.attrs["units"] = {"completion_time": "s", "p99_time": "s"}
        return ranked

    # The simulation

    def plan(self, length: int | None) -> Plan:
        plan = super().plan(length)
        if not self.has_neighbours or self._knows_all():
            return plan._replace(events=plan.events * (1 + self.has_neighbours))
        days = length or max(10, min(100, int(_EVENTS_A_REPLICATION / plan.events)))
        return Plan(days, (days + 1) * plan.events, plan.memory, 4)

    def play(self, run: Run) -> Mapping[str, float]:
        nodes = self.nodes()
        return play_days(self._network(), nodes, self._workload(), islice(self._days(nodes, run.rng), run.length), run)
