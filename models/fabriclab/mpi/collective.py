"""A collective operation under each of its algorithms, for ranks that arrive together or apart."""

import math
from collections.abc import Iterable, Mapping
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
import sympy as sp

from fabriclab.core.errors import FabriclabError, located
from fabriclab.core.formulas import Formula, Solved, equation
from fabriclab.core.parameters import Array, Number, Numeric, choice, number, numbers, plugin
from fabriclab.core.pointwise import POINT, at_points, numbering
from fabriclab.core.simulation import Plan, Run
from fabriclab.core.traits import Evidence, Metric
from fabriclab.engine import loggops
from fabriclab.engine.collectives import ALGORITHMS, Call, algorithm_choice, check_algorithm, our_name, rounds_of
from fabriclab.engine.flows import Sending
from fabriclab.engine.schedule import COMPUTE
from fabriclab.mpi.calibration import search
from fabriclab.mpi.formulas import collectives
from fabriclab.mpi.formulas.collectives import P, c
from fabriclab.mpi.formulas.costs import INPUTS, Costs, G, G_net, L_net, a, by_size, m, r, steps, w
from fabriclab.mpi.ranking import PATTERNS, rank_algorithms
from fabriclab.mpi.solvers import staggered_arrivals
from fabriclab.mpi.transport import LOGGOPS, NodeTransport
from fabriclab.topology.base import Topology
from fabriclab.topology.choices import SET_BY_HOST, TOPOLOGIES

D, T, M, T0, M0, envelope = sp.symbols("D T M T_0 M_0 E")
_LONG = ("ring", "scatter_allgather_ring", "pairwise")  # of P rounds
_MOST_LATE_RANKS = 2**21
_INPUTS = (*INPUTS, L_net, G_net)


class Collective(NodeTransport):
    """An MPI collective under one of its algorithms, for ranks that arrive together or apart."""

    collective: str = choice("allreduce", "The operation", tuple(ALGORITHMS))
    algorithm: str | None = algorithm_choice()
    ranks: Numeric = number(64, "Ranks that take part", P, whole=True, at_least=1, at_most=2**30, span=(2, 4096))
    size: Numeric = number(
        "1 KiB",
        "The whole vector, but one pair's block for alltoall and gather",
        m,
        "B",
        whole=True,
        at_most=2**40,
        span=(8, 2**26),
    )
    ranks_per_node: Numeric = number(
        1, "Consecutive ranks that share memory and a NIC", c, whole=True, at_least=1, at_most=2**30, span=(1, 128)
    )
    arrival: str = choice("together", "How the ranks' delays are spread", (*PATTERNS, "listed"))
    max_delay: Numeric = number(0, "The longest delay", D, "s", span=(1e-6, 1e-2))
    delays: tuple[float, ...] | None = numbers(
        None, "Each rank's delay, as measured", Number(None, "A delay", unit="s")
    )
    topology: Topology | None = plugin(None, "The links that its messages share", TOPOLOGIES, SET_BY_HOST)
    envelope: Numeric = number(0, "On a topology: bytes that each message gains", envelope, "B", span=(0, 256))
    detached_limit: Numeric = number(
        0, "On a topology: a send of up to this returns without its receiver", sp.Symbol("S_d"), "B", span=(0, 2**17)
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
    def pattern(self) -> str:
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
        rank, last = np.arange(ranks), max(ranks - 1, 1)
        match self.pattern:
            case "listed":
                return np.array(self.delays, float)
            case "random":
                return rng.uniform(0, max_delay, ranks)
            case "ascending" | "descending":
                share = rank if self.pattern == "ascending" else rank[::-1]
                return np.floor(max_delay * 1e9 * share / last + 1e-6) / 1e9
            case "last_delayed" | "first_delayed":
                return max_delay * (rank == (ranks - 1 if self.pattern == "last_delayed" else 0)).astype(float)
        return np.zeros(ranks)

    def givens(self) -> dict[sp.Symbol, Numeric]:
        delay = {"listed": max(self.delays or [0]), "together": 0}.get(self.pattern, self.max_delay)
        network = {POINT: numbering(self)} if self.topology else {L_net: 0, G_net: 0}
        return super().givens() | network | {D: delay} | ({m: 0} if self.collective == "barrier" else {})

    def formulas(self) -> Iterable[Formula]:
        sharing = bool(np.any(self.ranks_per_node > 1))
        in_step = collectives.times(self.collective, self.chosen, sharing)
        inputs, apart = (m, P, c, *_INPUTS), cache(self._apart)
        if self.topology:
            added = at_points(self, Collective._added)
            for at, symbol in enumerate([L_net, G_net]):
                yield Solved(symbol, *_contention()[at], added(at), [POINT])
        for symbol, expression, meaning, shown in (
            (T0, in_step.finish, "The finish, for ranks that arrive together", steps()),
            (M0, in_step.mean, "Their mean time in the call", ()),
        ):
            yield Solved(
                symbol, equation(symbol, expression), meaning, partial(self._in_step, expression), inputs, shown
            )
        yield Formula(T, T0, "No rank is late", where=_ON_TIME)
        yield Formula(M, M0, "Likewise", where=_ON_TIME)
        for at, symbol in enumerate([T, M]):
            solver = np.vectorize(lambda *point, at=at: apart(*point)[at], otypes=[float])
            yield Solved(symbol, *_recurrence()[at], solver, (D, T0, M0, *inputs))

    def _added(self) -> tuple[float, float]:
        """What the topology adds to the latency and to the time for a byte: means over the steps and over the bytes."""
        assert self.topology
        used = self.topology.under_collective(self.collective, self.chosen, int(self.ranks), int(self.ranks_per_node))
        if not len(used.times):
            return 0, 0
        sizes = used.largest * self.givens()[m]
        own, per_byte = by_size(self.costs().values, self.regimes, sizes)[G], used.factors / self.topology.link_rate
        # An eager ring is a pipeline, which evens out its hops. Elsewhere each step waits for its farthest message.
        evens_out = (sizes <= self.eager_limit) & (self.chosen in ("ring", "scatter_allgather_ring")) & (used.times > 1)
        latency = np.where(evens_out, used.mean_latency, used.worst_latency) + self.envelope * np.maximum(own, per_byte)
        slower = np.maximum(per_byte - own, 0)
        return np.average(latency, weights=used.times), np.average(slower, weights=used.times * used.node_bytes)

    def _in_step(
        self, expression: sp.Expr, size: Numeric, ranks: Numeric, per_node: Numeric, *costs: Numeric
    ) -> Numeric:
        machine = Costs(dict(zip(_INPUTS, costs, strict=True)), self.regimes)
        return collectives.evaluate(expression, machine, size, ranks, per_node)

    def _apart(
        self, delay: float, finish: float, mean: float, size: float, ranks: float, per_node: float, *costs: float
    ) -> Array:
        if ranks > _MOST_LATE_RANKS:
            raise FabriclabError(f"ranks: late arrivals are worked out rank by rank, for at most {_MOST_LATE_RANKS}")
        job = staggered_arrivals.Job(Costs(dict(zip(_INPUTS, costs, strict=True)), self.regimes), size, int(per_node))

        def times(ready: Array) -> Array:
            done = staggered_arrivals.finish_times(self.collective, self.chosen, ready, job)
            return np.array([done.max(), np.mean(done - ready)])

        rng, draws = np.random.default_rng(0), np.clip(2048 // ranks, 2, 64) if self.pattern == "random" else 1
        apart = np.mean([times(self.arrivals(int(ranks), delay, rng)) for _ in range(int(draws))], axis=0)
        # The recurrence shares a NIC only roughly, so the sum for ranks in step corrects it.
        return apart + np.array([finish, mean]) - times(np.zeros(int(ranks))) if per_node > 1 else apart

    def caveats(self) -> Iterable[tuple[Numeric, str]]:
        yield from super().caveats()
        spread = np.greater(self.max_delay, 0)
        yield spread & (self.pattern in ("together", "listed")), "max_delay is not used; name a pattern as arrival"
        yield ~spread & (self.pattern not in ("together", "listed")), "no rank is late, since max_delay is 0"
        unusual = (self.detached_limit > self.eager_limit) | (not self.sends_in_turn)
        if self.topology:
            yield unusual, "the closed form knows neither detached_limit nor sends_in_turn; simulate"
        else:
            yield unusual | (self.envelope > 0), "envelope, detached_limit and sends_in_turn need a topology"
        shared = (self.ranks_per_node > 1) & (self.ranks > self.ranks_per_node) & (self.chosen != "node_aware")
        yield shared, "ranks that share a NIC fall out of step, which the closed form follows only roughly"
        if (self.collective, self.chosen) == ("alltoall", "linear") and self.handshake:
            asking = (self.size > self.eager_limit) & (self.givens()[D] > 0)
            yield asking, "the closed form sends in the order of the ranks, not of their answers; it can be a third off"
        if self.chosen in {"recursive_doubling", "scatter_allgather_ring"}:
            uneven = (np.frexp(self.ranks)[0] != 0.5) | (self.chosen != "recursive_doubling")
            sheet = self.costs().at(self.givens()[m] / (1 if self.chosen == "recursive_doubling" else self.ranks))
            crowded = uneven & (sheet[a] == 0) & (sheet[r] > sheet[w] / 2) & (self.givens()[D] == 0)
            yield (
                crowded,
                "messages sent ahead hold up the ranks that are behind; this can add a third to the closed form",
            )

    def tabulate(self) -> dict[str, pd.DataFrame]:
        return {"algorithms": rank_algorithms(self)}

    def plan(self, length: int | None) -> Plan:
        random = self.pattern == "random" and self.max_delay > 0
        rounds, long = 2 * math.log2(self.ranks) + 3, self.chosen in _LONG or self.collective == "alltoall"
        events = 2 * self.ranks * (2 * self.ranks if long and self.chosen != "bruck" else rounds)
        calls = (length or max(1, min(200, int(2e5 / events)))) if random else 1
        in_flight = 48 * self.ranks**2 * (self.collective == "alltoall" and self.chosen == "linear")
        memory = loggops.memory(rounds / (1 if self.chosen == "rabenseifner" else 2), self.ranks) + in_flight
        plan = Plan(calls, calls * events, memory, 10 if random else 1)
        if not self.topology:
            return plan
        routes = self.ranks * (self.ranks if self.collective == "alltoall" and self.chosen != "bruck" else rounds)
        flows = self.topology.plan_flows(events / 2, routes, routes if in_flight else self.ranks)
        random = random or self.topology.has_neighbours
        calls = (length or max(1, min(20, int(2e6 / flows.events)))) if random else 1
        return Plan(calls, calls * flows.events, memory + flows.memory, 10 if random else 1)

    def play(self, run: Run) -> Mapping[str, float]:
        rounds = [COMPUTE, *rounds_of(self.collective, self.chosen, Call(self.ranks, self.size, self.ranks_per_node))]
        ready = np.array([self.arrivals(self.ranks, self.max_delay, run.rng) for _ in range(run.length)])
        wires = self.wires()._replace(ranks_per_node=self.ranks_per_node)
        sending = Sending(self.envelope, self.detached_limit, self.sends_in_turn)
        play: Any = partial(self.topology.play_rounds, rng=run.rng, sending=sending) if self.topology else loggops.play
        done = np.array([play(rounds, each[None], wires, report=run.report).finish for each in ready])
        run.tables["ranks"] = pd.DataFrame(
            {"rank": range(self.ranks), "arrival": ready.mean(0), "finish": done.mean(0)}
        )
        return {"finish_time": done.max(axis=1).mean(), "mean_time_in_call": np.mean(done - ready)}


_ON_TIME = sp.Eq(D, 0)


@cache
def _contention() -> list[tuple[list[sp.Eq], str]]:
    k, K, rate = sp.symbols("k K B")
    path, factor, sent = (sp.IndexedBase(name)[k] for name in ("ell", "f", "b"))

    def total(term: sp.Expr) -> sp.Expr:
        return sp.Sum(term, (k, 1, K))

    return [
        (
            [*equation(L_net, total(path + envelope * sp.Max(G, factor / rate)) / K)],
            "Added to $L$: the latency of the longest path in step $k$, and the envelope",
        ),
        (
            [*equation(G_net, total(sent * sp.Max(factor / rate - G, 0)) / total(sent))],
            "Added to $G$: the busiest link carries $f_k$ times a node's $b_k$ bytes, at the link rate $B$",
        ),
    ]


@cache
def _recurrence() -> list[tuple[list[sp.Eq], str]]:
    i, j, k, K, s = sp.symbols("i j k K s")
    t, b = sp.IndexedBase("t"), sp.IndexedBase("b")
    (step,) = equation(t[k + 1, i], sp.Max(t[k, i] + s, t[k, j] + w) + r + b[k, i])
    return [
        (
            [step, *equation(T, sp.Function(r"\max_i")(t[K, i]))],
            "Rank $i$ starts from its delay, and in round $k$ waits for its partner $j$. "
            "$b$ is the time that it spends on messages that others have sent ahead",
        ),
        ([*equation(M, sp.Sum(t[K, i] - t[0, i], (i, 0, P - 1)) / P)], "The mean over the ranks"),
    ]
