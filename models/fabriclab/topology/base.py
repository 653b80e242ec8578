"""What the topologies share: the metrics that follow from the loads of the links, in closed form and by simulation."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import sympy as sp

from fabriclab.core.formulas import Formula, Solved, equation
from fabriclab.core.parameters import Array, Numeric
from fabriclab.core.pointwise import POINT, at_points, numbering
from fabriclab.core.simulation import Plan, Run
from fabriclab.core.traits import Evidence, Fitting, Metric
from fabriclab.engine import flows
from fabriclab.engine.collectives import our_name
from fabriclab.engine.runner import Wires
from fabriclab.engine.schedule import Round, at_once
from fabriclab.topology.inputs.other_jobs import Day
from fabriclab.topology.job import FINE, C, P, m, t_node
from fabriclab.topology.pluggable import Pluggable
from fabriclab.topology.simulator.flows import Placed
from fabriclab.topology.solvers import loads
from fabriclab.topology.solvers.loads import Profile

tau, T, H, ell, W, V, B, B_bisection = sp.symbols("tau T H ell W V B B_bisection")

METRICS = (
    Metric("completion_time", "Until the last byte has arrived", T, "s", tolerance=0.2),
    Metric("bandwidth", "The bytes of the mean sender, over that time", B, "B/s", tolerance=0.2, higher_is_better=True),
    Metric("mean_hops", "Links on a path, over the distinct pairs and by their bytes", H, tolerance=0.05),
    Metric("latency", "Of a lone small message on such a path", ell, "s", tolerance=0.05),
    Metric("busiest_link_load", "The bytes on the link that needs longest", W, "B", tolerance=0.1),
    Metric(
        "bisection_bandwidth",
        "Across the narrowest cut into halves, one way",
        B_bisection,
        "B/s",
        simulated=False,
        higher_is_better=True,
    ),
)
ASSUMPTIONS = (
    "Messages are fluid flows that share links max-min fairly. Switches have no queues, and none blocks another flow.",
    "All messages of a pattern start at once. A collective's send waits for its receive.",
    "Adaptive routing spreads a flow's packets over its paths.",
)


class Topology(Pluggable):
    evidence = Evidence(
        "own simulation",
        "The flow simulator, which matches SimGrid's collectives on one switch. Hops and bisection are the textbook's.",
    )
    fitting = Fitting(free=["link_rate", "node_latency"], needs=["size"])
    usual_axis = "size"

    # The closed form

    def _profile(self) -> Profile:
        return self._profile_of(self._steps(), self._ranks(), days=math.inf)

    def _times(self, profile: Profile, size: float, pace: float = 0) -> Array:
        """For each day. A node needs `pace` for a byte, whatever the links allow."""
        draining = size * np.maximum(profile.busy, pace * profile.node_bytes)
        lone = size * profile.largest / self.wiring().capacity[0]
        each = np.maximum(self._per_hop() * profile.mean_hops + draining, self._per_hop() * profile.most_hops + lone)
        return (self.node_latency + each) @ profile.times

    def _worked_out(self) -> dict[sp.Symbol, float]:
        profile, size = self._remember("_profile"), self._size()
        sent, usual = profile.times * profile.all_bytes, slice(len(profile.busy) > 1, None)
        senders = len(np.unique(self._pattern().sources)) if self._is_matrix() else self._ranks()
        return {
            T: self._times(profile, size)[usual].mean(),
            H: np.mean(profile.mean_hops[usual] @ sent) / sent.sum(),
            W: size * profile.busiest_link[usual].mean(),
            V: size * sent.sum() / senders,
        }

    def givens(self) -> dict[sp.Symbol, Numeric]:
        return super().givens() | {m: self._size(), POINT: numbering(self)}

    def formulas(self) -> Iterable[Formula]:
        solver = at_points(self, Topology._worked_out)
        yield from self._own_formulas()
        for symbol, (equations, meaning) in shown().items():
            if symbol != T:
                yield Solved(symbol, equations, meaning, solver(symbol), [POINT])
        yield Formula(ell, t_node + tau * H, "A lone small message")
        yield self._completion(solver(T))
        yield Formula(B, V / T, "What a sender achieves")

    def _completion(self, solver: Callable[[Numeric], Numeric]) -> Formula:
        return Solved(T, *shown()[T], solver, [POINT])

    def _own_formulas(self) -> Iterable[Formula]:
        """For the bisection, the delay of a hop, and the topology's own metrics."""
        raise NotImplementedError

    def caveats(self) -> Iterable[tuple[Numeric, str]]:
        if self.collective != "none" and our_name(self.collective, self.algorithm) in ("pairwise", "linear"):
            sampled = [point._ranks() > point._most_steps() + 1 for point in self.points()]
            yield np.reshape(sampled, self.array_shape), "some steps stand for all, so a link's load is rough"
        if self.collective in ("bcast", "reduce", "gather"):
            yield (
                True,
                "the closed form ends each step before the next; a tree's branches run ahead, and may be quicker",
            )

    def tabulate(self) -> dict[str, pd.DataFrame]:
        if self.array_shape:
            return {}
        wiring, nodes, size = self.wiring(), self.nodes(), self._size()
        steps = ((times, each.onto(nodes, wiring.nodes)) for times, each in self._steps())
        total: Any = sum(times * loads.routed(wiring, each, None).loads(each) for times, each in steps)
        return {"links": wiring.table(size * total, self._times(self._remember("_profile"), size)[0])}

    # The simulation

    def plan(self, length: int | None) -> Plan:
        ranks, algorithm = self._ranks(), self.collective != "none" and our_name(self.collective, self.algorithm)
        if not algorithm:
            demand = self._pattern()
            count = len(demand.sizes) + ranks**2 * bool(demand.products)
            return self.plan_flows(count, 2 * count, count)
        pairs = self.collective == "alltoall" and algorithm != "bruck"
        routes = ranks * (ranks if pairs else 2 * math.log2(ranks) + 2)
        messages = 2 * ranks**2 if "ring" in algorithm else routes
        return self.plan_flows(messages, routes, routes if algorithm == "linear" else ranks)

    def _run(
        self,
        rounds: Sequence[Round],
        unit: float,
        run: Run,
        day: Day | None = None,
        pace: float = 0,
        eager: bool = False,
    ) -> tuple[float, Array]:
        """When the rounds end, and the bytes that each link has carried."""
        nodes = self.nodes()
        network = Placed(self.wiring(), nodes, self._per_hop(), day, unit)
        costs = {"min_size": [0], "latency": self.node_latency, "gap_per_byte": pace * unit}
        wires = Wires(costs, {}, math.inf if eager else -1, handshake=False)
        others = day.others._replace(rates=day.others.rates / unit) if day else None
        fabric = flows.Fabric(network, flows.Sending(detached_limit=-1), others)
        return flows.play(
            rounds, np.zeros((0, len(nodes))), wires, fabric, report=run.report
        ).finish.max(), network.carried

    def _schedule(self) -> tuple[list[Round], float]:
        """The job's rounds, and the bytes that one of their sizes counts."""
        if self.collective != "none":
            return self._rounds(self.collective, self.algorithm, self._ranks()), self._size() / FINE
        sources, targets, sizes, _ = self._pattern().listed()
        unit = sizes.max() / FINE
        return at_once(sources, targets, np.rint(sizes / unit), self._ranks()), self._size() * unit

    def _measured(self, seconds: float, carried: Array) -> dict[str, float]:
        wiring = self.wiring()
        sent = carried[: wiring.nodes]
        hops = carried[wiring.first_hop :].sum() / sent.sum()
        return {
            "completion_time": seconds,
            "bandwidth": sent.sum() / (np.count_nonzero(sent) if self._is_matrix() else self._ranks()) / seconds,
            "mean_hops": hops,
            "latency": self.node_latency + hops * self._per_hop(),
            "busiest_link_load": loads.on_busiest(wiring, carried),
        }

    def play(self, run: Run) -> Mapping[str, float]:
        return self._measured(*self._run(*self._schedule(), run))


@cache
def shown() -> dict[sp.Symbol, tuple[Sequence[sp.Eq], str]]:
    i, j, k, K, link = sp.symbols("i j k K l")
    sent, share, hops, load, rate = map(sp.IndexedBase, ("m", "s", "h", "w", "C"))
    pairs, most = ((i, 1, P), (j, 1, P)), sp.Function(r"\max_l")
    step = sp.Max(tau * sp.IndexedBase("H")[k] + most(load[k, link] / rate[link]), tau * hops[k] + sent[k] / C)
    return {
        V: (equation(V, sp.Sum(sent[i, j], *pairs) / P), "The mean sender's bytes, if rank $i$ sends $m_{i,j}$ to $j$"),
        H: (equation(H, sp.Sum(sent[i, j] * hops[i, j], *pairs) / (P * V)), "Hops, by bytes"),
        W: (
            equation(load[link], sp.Sum(sent[i, j] * share[i, j, link], *pairs)) + equation(W, most(load[link])),
            "The routing puts a share $s$ of each message on link $l$",
        ),
        T: (
            equation(T, sp.Sum(t_node + step, (k, 1, K))),
            "Each step lasts until its busiest link has drained, or its farthest message is in. A pattern is one step",
        ),
    }
