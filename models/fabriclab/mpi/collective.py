"""A collective operation under each of its algorithms, for ranks that arrive together or apart."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial

import numpy as np
import pandas as pd
import sympy as sp

from fabriclab.core.errors import FabriclabError, located
from fabriclab.core.fields import choice, number, numbers, plugin
from fabriclab.core.formulas import Formula, Solved, equation
from fabriclab.core.parameters import Array, Number, Numeric
from fabriclab.core.pointwise import POINT, at_points, numbering
from fabriclab.core.simulation import Plan, Run
from fabriclab.core.traits import Evidence, Metric
from fabriclab.engine import loggops
from fabriclab.engine.collectives import ALGORITHMS, Call, algorithm_choice, check_algorithm, our_name, rounds_of
from fabriclab.engine.flows import Sending
from fabriclab.engine.runner import Outcome
from fabriclab.engine.schedule import COMPUTE
from fabriclab.mpi.calibration import search
from fabriclab.mpi.formulas import collectives
from fabriclab.mpi.formulas.collectives import P, c
from fabriclab.mpi.formulas.costs import INPUTS, Costs, G_net, L_net, a, m, r, steps, w
from fabriclab.mpi.formulas.delays import M0, T0, D, M, T, envelope, from_late_ranks, from_shared_links
from fabriclab.mpi.inputs.algorithms import candidates
from fabriclab.mpi.inputs.arrivals import PATTERNS, Arrival, delays_of, worth_comparing
from fabriclab.mpi.solvers.collective import added_by_links, with_late_ranks
from fabriclab.mpi.solvers.ranking import by_worst_slowdown
from fabriclab.mpi.solvers.staggered_arrivals import Job
from fabriclab.mpi.transport import LOGGOPS, NodeTransport
from fabriclab.topology.base import Topology
from fabriclab.topology.choices import SET_BY_HOST, TOPOLOGIES

_LONG = ("ring", "scatter_allgather_ring", "pairwise")  # the algorithms with about as many rounds as ranks
_COSTS = (*INPUTS, L_net, G_net)
_ON_TIME = sp.Eq(D, 0)


class Collective(NodeTransport):
    """An MPI collective under one of its algorithms, for ranks that arrive together or apart."""

    collective: str = choice("allreduce", "The operation", tuple(ALGORITHMS))
    algorithm: str | None = algorithm_choice()
    ranks: Numeric = number(64, "Ranks that take part", P, whole=True, at_least=1, at_most=2**30, span=(2, 4096))
    size: Numeric = number(
        "1 KiB",
        "Bytes in the whole vector; for alltoall and gather, bytes that one rank sends to one other",
        m,
        "B",
        whole=True,
        at_most=2**40,
        span=(8, 2**26),
    )
    ranks_per_node: Numeric = number(
        1, "Consecutive ranks that share memory and a NIC", c, whole=True, at_least=1, at_most=2**30, span=(1, 128)
    )
    arrival: Arrival = choice("together", "How the ranks' delays are spread", (*PATTERNS, "listed"))
    max_delay: Numeric = number(0, "Delay of the rank that arrives last", D, "s", span=(1e-6, 1e-2))
    delays: tuple[float, ...] | None = numbers(
        None, "Each rank's delay, as measured", Number(None, "A delay", unit="s")
    )
    topology: Topology | None = plugin(None, "The network whose links the messages share", TOPOLOGIES, SET_BY_HOST)
    envelope: Numeric = number(0, "On a topology: bytes that each message gains", envelope, "B", span=(0, 256))
    detached_limit: Numeric = number(
        0,
        "On a topology: a send of up to this size returns without waiting for its receiver",
        sp.Symbol("S_d"),
        "B",
        span=(0, 2**17),
    )
    sends_in_turn: bool = choice(True, "On a topology: whether a rank's messages wait for those of its earlier steps")

    metrics = (
        Metric("finish_time", "When the last rank is done, from time 0", T, "s", tolerance=0.1),
        Metric("mean_time_in_call", "From a rank's arrival until it is done", M, "s", tolerance=0.1),
    )
    assumptions = (
        LOGGOPS[0],
        "Without a topology, the network between the NICs is never congested. With one, messages are flows that share "
        "its links max-min fairly.",
        "The root is rank 0, a reduction's arithmetic is free, and no message is cut into segments.",
        "A rank begins a step when its last is complete, and takes in nothing before it arrives.",
    )
    evidence = Evidence(
        "outside simulator",
        "LogGOPSim, which charges no handshake and has one rank a node. Handshakes and shared nodes are checked "
        "against our own simulation only. Fitted to Leonardo's allreduce, it chooses well, though its times are rough.",
    )
    fitting = search.OF_COLLECTIVES
    usual_axis = "size"

    @property
    def chosen(self) -> str:
        """The algorithm, under our name for it."""
        return our_name(self.collective, self.algorithm)

    @property
    def pattern(self) -> Arrival:
        """The arrival pattern, which is `listed` if there are delays and none other is named."""
        return "listed" if self.delays and self.arrival == "together" else self.arrival

    def check(self) -> None:
        check_algorithm(self.collective, self.algorithm)
        if self.topology:
            with located("topology"):
                self.topology.check_room(self.ranks, self.ranks_per_node)
        if self.pattern == "listed" and np.any(wrong := np.not_equal(self.ranks, count := len(self.delays or ()))):
            ranks = np.extract(wrong, self.ranks)[0]
            raise FabriclabError(
                f"delays: {count} are listed for {ranks:.0f} ranks; a listed arrival needs one for each rank. "
                f"Or drop them, for one of {', '.join(PATTERNS)}"
            )

    def arrivals(self, ranks: int, max_delay: float, rng: np.random.Generator) -> Array:
        """Each rank's delay."""
        return delays_of(self.pattern, self.delays, ranks, max_delay, rng)

    def givens(self) -> dict[sp.Symbol, Numeric]:
        delay = {"listed": max(self.delays or [0]), "together": 0}.get(self.pattern, self.max_delay)
        network = {POINT: numbering(self)} if self.topology else {L_net: 0, G_net: 0}
        return super().givens() | network | {D: delay} | ({m: 0} if self.collective == "barrier" else {})

    def formulas(self) -> Iterable[Formula]:
        sharing = bool(np.any(self.ranks_per_node > 1))
        on_time = collectives.times(self.collective, self.chosen, sharing)
        inputs = (m, P, c, *_COSTS)
        days_are_drawn = bool(self.topology and self.topology.draws_days)
        if self.topology:
            added = at_points(self, Collective._added_by_links)
            for symbol, shown in from_shared_links().items():
                yield Solved(
                    symbol, shown.equations, shown.meaning, solver=added(symbol), inputs=[POINT], sampled=days_are_drawn
                )
        for symbol, expression, meaning, terms in (
            (T0, on_time.finish, "The finish, for ranks that arrive together", steps()),
            (M0, on_time.mean, "Their mean time in the call", ()),
        ):
            solver = partial(self._on_time, expression)
            yield Solved(symbol, equation(symbol, expression), meaning, solver=solver, inputs=inputs, steps=terms)
        yield Formula(T, T0, "No rank is late", where=_ON_TIME)
        yield Formula(M, M0, "No rank is late", where=_ON_TIME)
        with_delays = cache(self._with_late_ranks)
        for symbol, shown in from_late_ranks().items():
            yield Solved(
                symbol,
                shown.equations,
                shown.meaning,
                solver=np.vectorize(lambda *point, symbol=symbol: with_delays(*point)[symbol], otypes=[float]),
                inputs=(D, T0, M0, *inputs),
                sampled=self.pattern == "random",
            )

    def _costs_from(self, values: Iterable[Numeric]) -> Costs:
        return Costs(dict(zip(_COSTS, values, strict=True)), self.regimes)

    def _added_by_links(self) -> dict[sp.Symbol, float]:
        assert self.topology
        used = self.topology.under_collective(self.collective, self.chosen, int(self.ranks), int(self.ranks_per_node))
        size, link_rate = float(self.givens()[m]), float(self.topology.link_rate)
        return added_by_links(used, self.chosen, self.costs(), size, link_rate, float(self.envelope))

    def _on_time(
        self, expression: sp.Expr, size: Numeric, ranks: Numeric, per_node: Numeric, *costs: Numeric
    ) -> Numeric:
        return collectives.evaluate(expression, self._costs_from(costs), size, ranks, per_node)

    def _with_late_ranks(
        self, delay: float, finish: float, mean: float, size: float, ranks: float, per_node: float, *costs: float
    ) -> dict[sp.Symbol, float]:
        finish, mean = with_late_ranks(
            self.collective,
            self.chosen,
            Job(self._costs_from(costs), size, int(per_node)),
            int(ranks),
            partial(self.arrivals, int(ranks), delay),
            random=self.pattern == "random",
            on_time=(finish, mean),
        )
        return {T: finish, M: mean}

    def caveats(self) -> Iterable[tuple[Numeric, str]]:
        yield from super().caveats()
        spread = np.greater(self.max_delay, 0)
        yield spread & (self.pattern in ("together", "listed")), "max_delay is not used; name a pattern as arrival"
        yield ~spread & (self.pattern not in ("together", "listed")), "no rank is late, since max_delay is 0"
        unusual = (self.detached_limit > self.eager_limit) | (not self.sends_in_turn)
        if self.topology:
            yield unusual, "the prediction knows neither detached_limit nor sends_in_turn; simulate"
        else:
            yield unusual | (self.envelope > 0), "envelope, detached_limit and sends_in_turn need a topology"
        shared = (self.ranks_per_node > 1) & (self.ranks > self.ranks_per_node) & (self.chosen != "node_aware")
        yield shared, "ranks that share a NIC fall out of step, which the prediction follows only roughly"
        if (self.collective, self.chosen) == ("alltoall", "linear") and self.handshake:
            asking = (self.size > self.eager_limit) & (self.givens()[D] > 0)
            yield asking, "the prediction sends in the order of the ranks, not of their answers; it can be a third off"
        if self.chosen in {"recursive_doubling", "scatter_allgather_ring"}:
            uneven = (np.frexp(self.ranks)[0] != 0.5) | (self.chosen != "recursive_doubling")
            sheet = self.costs().at(self.givens()[m] / (1 if self.chosen == "recursive_doubling" else self.ranks))
            crowded = uneven & (sheet[a] == 0) & (sheet[r] > sheet[w] / 2) & (self.givens()[D] == 0)
            yield (
                crowded,
                "messages sent ahead hold up the ranks that are behind; this can add a third to the prediction",
            )

    def tabulate(self) -> dict[str, pd.DataFrame]:
        algorithms = candidates(self.collective, self.ranks_per_node)
        arrivals = worth_comparing(self.pattern, self.max_delay)
        return {"algorithms": by_worst_slowdown(self, algorithms, arrivals, "finish_time")}

    def plan(self, length: int | None) -> Plan:
        ranks = int(self.ranks)
        random = self.pattern == "random" and self.max_delay > 0
        rounds, long = 2 * math.log2(ranks) + 3, self.chosen in _LONG or self.collective == "alltoall"
        events = 2 * ranks * (2 * ranks if long and self.chosen != "bruck" else rounds)
        calls = (length or max(1, min(200, int(2e5 / events)))) if random else 1
        in_flight = 48 * ranks**2 * (self.collective == "alltoall" and self.chosen == "linear")
        memory = loggops.memory(rounds / (1 if self.chosen == "rabenseifner" else 2), ranks) + in_flight
        plan = Plan(calls, calls * events, memory, 10 if random else 1)
        if not self.topology:
            return plan
        routes = ranks * (ranks if self.collective == "alltoall" and self.chosen != "bruck" else rounds)
        flows = self.topology.plan_flows(events / 2, routes, routes if in_flight else ranks)
        random = random or self.topology.has_neighbours
        calls = (length or max(1, min(20, int(2e6 / flows.events)))) if random else 1
        return Plan(calls, calls * flows.events, memory + flows.memory, 10 if random else 1)

    def play(self, run: Run) -> Mapping[str, float]:
        ranks, per_node = int(self.ranks), int(self.ranks_per_node)
        rounds = [COMPUTE, *rounds_of(self.collective, self.chosen, Call(ranks, int(self.size), per_node))]
        ready = np.array([self.arrivals(ranks, float(self.max_delay), run.rng) for _ in range(run.length)])
        wires = self.wires()._replace(ranks_per_node=per_node)
        sending = Sending(float(self.envelope), float(self.detached_limit), self.sends_in_turn)
        play: Callable[..., Outcome] = (
            partial(self.topology.play_rounds, rng=run.rng, sending=sending) if self.topology else loggops.play
        )
        done = np.array([play(rounds, each[None], wires, report=run.report).finish for each in ready])
        run.tables["ranks"] = pd.DataFrame({"rank": range(ranks), "arrival": ready.mean(0), "finish": done.mean(0)})
        return {"finish_time": done.max(axis=1).mean(), "mean_time_in_call": np.mean(done - ready)}
