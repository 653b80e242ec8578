"""Dragonfly+ with other people's traffic: how much a job's time varies, and how to foresee it."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import sympy as sp

from fabriclab.core import units
from fabriclab.core.errors import FabriclabError, located, warn
from fabriclab.core.formulas import Formula, Solved, equation
from fabriclab.core.parameters import Array, Numeric, choice, number, table
from fabriclab.core.pointwise import POINT, at_points
from fabriclab.core.simulation import Plan, Run, setting
from fabriclab.core.traits import Metric
from fabriclab.topology.base import ASSUMPTIONS, METRICS, B_bisection, T, Topology, tau
from fabriclab.topology.inputs import other_jobs as neighbours
from fabriclab.topology.inputs.dragonfly_wiring import DragonflyWiring
from fabriclab.topology.inputs.other_jobs import Day, Jobs
from fabriclab.topology.inputs.placement import MOST_NODES, WORDS, refuse_unknown
from fabriclab.topology.inputs.traffic import PATTERNS
from fabriclab.topology.job import C, t_hop
from fabriclab.topology.solvers import loads

g, leaves, per_leaf, spines, links, C_switch = sp.symbols("g n_leaves n_leaf n_spines n_global C_switch")
N, S50, S99, variation, U = sp.symbols("N S_50 S_99 c_v U")
_ESTIMATES = ["background_load", "completion_time", "completion_time_low", "completion_time_high"]
_RANGE = (0.05, 0.95)


def _count(default: int | None, meaning: str, symbol: sp.Symbol, span: tuple[int, int], most: int = MOST_NODES) -> Any:
    return number(default, meaning, symbol, whole=True, at_least=1, at_most=most, span=span)


class DragonflyPlus(Topology):
    """A job on a Dragonfly+ beside other people's jobs, and the spread of its slowdown from day to day."""

    groups: Numeric = _count(8, "Groups, each linked to every other", g, (2, 24), most=1024)
    leaves: Numeric = _count(4, "Leaf switches in a group", leaves, (1, 24))
    nodes_per_leaf: Numeric = _count(4, "Nodes on a leaf", per_leaf, (1, 24))
    spines: Numeric = _count(4, "Spine switches in a group, each linked to each of its leaves", spines, (1, 24))
    global_links: Numeric = _count(2, "Links between two groups", links, (1, 24))
    installed_nodes: Numeric = _count(None, "If the last group is not full, the nodes in all", N, (113, 128))
    switch_link_rate: Numeric = number(
        None, "Of the links between switches; none is link_rate", C_switch, "B/s", positive=True, span=(1.25e9, 1e11)
    )
    routing: str = choice(
        "adaptive",
        "Direct, through a third group, or that when the direct link is full",
        ("minimal", "valiant", "adaptive"),
    )
    occupancy: Numeric = number(
        0, "The mean share of the other nodes that run jobs", sp.Symbol("rho"), at_most=1, span=(0, 1)
    )
    other_load: Numeric = number(
        0.5, "The mean share of its link that such a node tries to fill", sp.Symbol("lambda"), at_most=1, span=(0, 1)
    )
    other_size: Numeric = _count(
        None, "Their jobs' mean nodes; none is half the machine", sp.Symbol("P_other"), (2, 128)
    )
    other_placement: str = choice("random", "How their nodes are chosen", ("random", "packed"))
    other_jobs: pd.DataFrame | None = table(
        None, "Their nodes, if known, in place of occupancy, size and placement", neighbours.load_jobs
    )
    days: Numeric = number(
        200,
        "Draws of the others behind the closed form",
        sp.Symbol("D"),
        whole=True,
        at_least=10,
        at_most=1e5,
        span=(16, 1024),
    )
    probe_traffic: str = choice("same", "A probe's pattern, or the job's own", ("same", *PATTERNS))
    probe_size: Numeric = number("64 KiB", "Its size", sp.Symbol("m_probe"), "B", at_least=1, span=(1024, 2**20))
    probe_time: Numeric = number(
        None,
        "Its measured time, for the table `estimates`",
        sp.Symbol("T_probe"),
        "s",
        positive=True,
        span=(1e-6, 1e-4),
    )

    metrics = (
        *METRICS,
        Metric("slowdown_median", "The time on a day, over that on a quiet machine", S50, tolerance=0.1),
        Metric("slowdown_p99", "Its 99th percentile", S99, tolerance=0.2),
        Metric(
            "slowdown_variation", "Its standard deviation over its mean", variation, tolerance=0.25, negligible=0.02
        ),
        Metric(
            "background_load",
            "The others' demand on the switch links that the job uses",
            U,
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
    _timing = (*Topology._timing, "probe_traffic", "probe_size", "probe_time")

    @property
    def node_count(self) -> Numeric:
        return self.groups * self._group_size() if self.installed_nodes is None else self.installed_nodes

    @property
    def has_neighbours(self) -> bool:
        return self.other_jobs is not None or bool(np.any(self.occupancy))

    def _group_size(self) -> Numeric:
        return self.leaves * self.nodes_per_leaf

    def _taken(self) -> Array:
        return super()._taken() if self.other_jobs is None else self.other_jobs["node"].to_numpy(int)

    def _check_shape(self) -> None:
        count, groups, size = np.broadcast_arrays(self.node_count, self.groups, self._group_size())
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
        shape = map(int, (self.groups, self.leaves, self.nodes_per_leaf, self.spines, self.global_links))
        direct = np.full((int(self.groups),) * 2, float(self.routing != "valiant" or self.groups < 3))
        rate, adaptive = self.switch_link_rate or self.link_rate, self.routing == "adaptive"
        return DragonflyWiring(int(self.node_count), self.link_rate, *shape, rate, adaptive, direct)  # type: ignore[call-arg, arg-type]

    def _jobs(self, nodes: Array, rng: np.random.Generator) -> Jobs:
        if self.other_jobs is None:
            free, size = np.setdiff1d(np.arange(int(self.node_count)), nodes), self.other_size or self.node_count / 2
            jobs = neighbours.scheduled(free, self.occupancy, size, self.other_placement == "packed", rng)
        else:
            jobs = {name: column.to_numpy() for name, column in self.other_jobs.items()}
        return neighbours.at_work(jobs, self.other_load, rng)

    def _days(self, nodes: Array, rng: np.random.Generator | None = None, most: float = math.inf) -> Iterator[Day]:
        wiring, count = self.wiring(), most if rng else min(most, self.days)
        if self.other_jobs is not None and self._knows_all():
            count = count if rng else min(count, 1)
        rng = rng or np.random.default_rng([int(self.layout_seed), 1])
        while self.has_neighbours and (count := count - 1) >= 0:
            yield Day(self._jobs(nodes, rng), wiring)

    def _knows_all(self) -> bool:
        return self.other_jobs is not None and {"load", "target"} <= set(self.other_jobs)

    # The closed form

    def givens(self) -> dict[sp.Symbol, Numeric]:
        return {C_switch: self.link_rate} | super().givens() | {N: self.node_count}

    def _by_day(self) -> pd.DataFrame:
        profile = self._remember("_profile")
        times = self._times(profile, self._size())
        return _days_table(times, profile.background)

    def _spread(self) -> dict[sp.Symbol, float]:
        return dict(zip((S50, S99, variation, U), _summary(self._by_day()).values(), strict=True))

    def _own_formulas(self) -> Iterable[Formula]:
        yield Formula(tau, t_hop, "A hop")
        yield _bisection()
        solver = at_points(self, DragonflyPlus._spread)
        for symbol, (equations, meaning) in _statistics().items():
            yield Solved(symbol, equations, meaning, solver(symbol), [POINT])

    def caveats(self) -> Iterable[tuple[Numeric, str]]:
        yield from super().caveats()
        yield self.probe_time is not None, "probe_time changes only the table 'estimates' (--show estimates)"
        if self.has_neighbours and self.collective == "none" and (self._is_matrix() or self.traffic == "hot_spot"):
            yield True, "beside other jobs, the closed form is rough for messages of unequal sizes"
        if self.job_nodes is None and self.placement in WORDS and self.other_jobs is None and not self._is_matrix():
            yield (
                np.greater(self.occupancy, 0),
                "the job fills the machine and leaves no node to others; give job_nodes",
            )

    def tabulate(self) -> dict[str, pd.DataFrame]:
        if self.array_shape:
            return {}
        tables = super().tabulate() | {"days": self._by_day()}
        estimates = {} if self.other_jobs is None else {"jobs": self.from_jobs(self.other_jobs)}
        estimates |= {} if self.probe_time is None else {"probe": self.from_probe(self.probe_time)[_ESTIMATES]}
        if estimates:
            tables["estimates"] = pd.concat(estimates, names=["basis"]).reset_index(0).reset_index(drop=True)
        return tables

    # What a user asks

    def draw_jobs(self, seed: int = 0) -> pd.DataFrame:
        """One day's other jobs in full, for `other_jobs`. The closed form has not seen it."""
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
        times = days["completion_time"]
        return _estimates([[days["background_load"].mean(), times.mean(), *times.quantile(_RANGE)]])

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

        Each is a straight line through the closed form's days, which stops at the values of a quiet machine.
        """
        self._givens_at_a_point()
        with located("probe_time"):
            measured = np.ravel(self.parameter("probe_time").parse(time))
        days, probed = self._by_day(), self.probe()._by_day()["completion_time"].to_numpy()
        if np.ptp(probed) <= 1e-9 * probed.max():
            raise FabriclabError(
                "the probe takes the same time on every modelled day, so it tells nothing; "
                "give an occupancy, or choose a probe that shares links with the other jobs"
            )
        if np.any((measured < probed.min() / 2) | (measured > 2 * probed.max())):
            span = " to ".join(units.show(each, "s", 3) for each in (probed.min(), probed.max()))
            warn(
                f"the probe takes {span} on the modelled days, so the estimate from a time far outside that is a guess"
            )
        values = days[_ESTIMATES[:2]].to_numpy()
        lines = np.polynomial.polynomial.polyfit(probed / probed.mean(), values, 1)
        (load, usual), (_, fitted) = (
            np.polynomial.polynomial.polyval(each / probed.mean(), lines) for each in (measured, probed)
        )
        quiet = (days["completion_time"] / days["slowdown"]).iloc[0]
        times = np.maximum(
            usual[:, None] + [0, *np.quantile(values[:, 1] - fitted, _RANGE)], min(quiet, values[:, 1].min())
        )
        estimates = _estimates(np.column_stack([np.maximum(load, 0), times]))
        estimates.insert(0, "probe_time", measured)
        return estimates

    def rank_placements(self, candidates: Mapping[str, Any] | Sequence[Any] = WORDS) -> pd.DataFrame:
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
            rows.append({"placement": name or kind.show(placed.placement), "groups": groups, **times, **_summary(days)})
        ranked = pd.DataFrame(rows).sort_values("p99_time", kind="stable", ignore_index=True)
        ranked.attrs["units"] = {"completion_time": "s", "p99_time": "s"}
        return ranked

    # The simulation

    def plan(self, length: int | None) -> Plan:
        plan = super().plan(length)
        if not self.has_neighbours or self._knows_all():
            return plan._replace(events=plan.events * (1 + self.has_neighbours))
        days = length or max(10, min(100, int(5e7 / plan.events)))
        return Plan(days, (days + 1) * plan.events, plan.memory, 4)

    def play(self, run: Run) -> Mapping[str, float]:
        rounds, unit = self._schedule()
        rows, background = [], []
        for day in loads.after_a_quiet_one(islice(self._days(self.nodes(), run.rng), run.length)):
            seconds, carried = self._run(rounds, unit, run, day)
            rows.append(self._measured(seconds, carried))
            background.append(loads.background(self.wiring(), carried, day))
        measured = pd.DataFrame(rows)
        days = _days_table(measured["completion_time"].to_numpy(), np.array(background))
        run.tables["days"] = days.sort_values("slowdown", ignore_index=True)  # so that replications average by rank
        return dict(measured.tail(len(days)).mean()) | _summary(days)


def _days_table(times: Array, background: Array) -> pd.DataFrame:
    """The quiet day comes first, and counts only if it is alone."""
    days = pd.DataFrame({"completion_time": times, "slowdown": times / times[0], "background_load": background})
    days = days.iloc[int(len(days) > 1) :].reset_index(drop=True)
    days.attrs["units"] = {"completion_time": "s"}
    return days


def _summary(days: pd.DataFrame) -> dict[str, float]:
    slowdown = days["slowdown"].to_numpy()
    return {
        "slowdown_median": float(np.median(slowdown)),
        "slowdown_p99": float(np.quantile(slowdown, 0.99)),
        "slowdown_variation": slowdown.std() / slowdown.mean(),
        "background_load": days["background_load"].mean(),
    }


def _estimates(rows: Any) -> pd.DataFrame:
    estimates = pd.DataFrame(rows, columns=_ESTIMATES)
    estimates.attrs["units"] = dict.fromkeys(_ESTIMATES[1:], "s")
    return estimates


@cache
def _bisection() -> Formula:
    within = C_switch * spines * sp.floor(leaves / 2) + C * sp.Mod(leaves, 2) * sp.floor(per_leaf / 2)
    between = C_switch * links * sp.floor(g**2 / 4) + sp.Mod(g, 2) * within
    meaning = "The cut parts the groups, or each group's leaves, or takes half the nodes off their leaves"
    return Formula(
        B_bisection, sp.Min(between, C_switch * spines * sp.floor(g * leaves / 2), C * sp.floor(N / 2)), meaning
    )


@cache
def _statistics() -> dict[sp.Symbol, tuple[Sequence[sp.Eq], str]]:
    link, flow, x, day = sp.symbols("l f x d")
    own, share, wanted, rate, load, offered = map(sp.IndexedBase, ("n", "s", "r", "C", "w", "u"))
    slowdown, (F, L) = sp.IndexedBase(T)[day] / sp.IndexedBase(T)[0], sp.symbols("F L")
    taken = own[link] * x + sp.Sum(share[flow, link] * sp.Min(wanted[flow], x), (flow, 1, F))
    median, tail, deviation, mean = (
        sp.Function(rf"\operatorname{{{name}}}_d") for name in ("median", "p99", "sd", "mean")
    )
    return {
        S50: (
            equation(sp.Function(r"\max_l")(taken / rate[link]), 1) + equation(S50, median(slowdown)),
            "On day $d$ our nodes send at the rate $x$ that first fills a link. It has $n_l$ of our nodes' traffic, "
            "and other flows that want the rates $r_f$",
        ),
        S99: (equation(S99, tail(slowdown)), "A bad day"),
        variation: (equation(variation, deviation(slowdown) / mean(slowdown)), "The coefficient of variation"),
        U: (
            equation(U, mean(sp.Sum(load[link] * offered[link], (link, 1, L)) / sp.Sum(load[link], (link, 1, L)))),
            "The others ask for the share $u_l$ of a link between switches",
        ),
    }
