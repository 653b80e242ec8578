"""An allreduce in which programmable switches add up the hosts' packets."""

import math
from collections.abc import Iterable, Mapping
from functools import cache

import numpy as np
import sympy as sp

from fabriclab.core.formulas import Formula, Sheet, Solved, special
from fabriclab.core.parameters import Numeric, number
from fabriclab.core.simulation import Plan, Run
from fabriclab.core.traits import Evidence, Fitting, Metric
from fabriclab.mpi.collective import Collective
from fabriclab.mpi.formulas import collectives
from fabriclab.mpi.formulas.collectives import P
from fabriclab.mpi.formulas.costs import INPUTS, Costs, m
from fabriclab.mpi.solvers import staggered_arrivals
from fabriclab.mpi.transport import LOGGOPS, Transport

_OWN = sp.symbols("p h_p C B_host t_0 t_pipe t_link W N_slots k")
p, h_p, C, B_host, t0, t_pipe, t_link, W, N_slots, k = _OWN
N, levels, t_wire, t, RTT, W_used, T, T_host, X, m_star = sp.symbols("N ell t_wire t RTT W_used T T_host X m^*")
ON_HOSTS = ("recursive_doubling", "ring", "rabenseifner")
_SIZES = 2 ** np.arange(0, 32.1, 0.25)


@special("Levels")
def tree_levels(hosts: Numeric, radix: Numeric) -> Numeric:
    """The least power of the radix, from 1, that reaches so many hosts."""
    return np.maximum(1, np.ceil(np.log(hosts) / np.log(radix) - 1e-12))


@cache
def _in_the_switch() -> list[Formula]:
    stalls = sp.floor((N - 1) / W_used) * sp.Max(0, RTT - W_used * t)
    return [
        Formula(N, sp.Max(1, sp.ceiling(m / p)), "The vector goes in packets"),
        Formula(t_wire, (p + h_p) / C, "A packet on a link"),
        Formula(t, sp.Max(t_wire, p / B_host), "The link or the host sets the pace"),
        Formula(levels, tree_levels(P, k), "The levels of switches"),
        Formula(RTT, p / B_host + 2 * levels * (t_wire + t_link) + (2 * levels - 1) * t_pipe, "Up the tree, and back"),
        Formula(W_used, sp.Min(W, N_slots), "A packet holds a slot until its sum is back"),
        Formula(T, t0 + RTT + (N - 1) * t + stalls, "Each window stalls if it is sent in less than a round trip"),
    ]


class SwitchAllreduce(Transport):
    """An allreduce in a tree of Tofino-class switches, against the best algorithm on the hosts."""

    size: Numeric = number("64 KiB", "Bytes in the vector", m, "B", whole=True, at_most=2**40, span=(8, 2**26))
    ranks: Numeric = number(4, "Hosts, with a rank each", P, whole=True, at_least=2, at_most=2**24, span=(2, 4096))
    payload: Numeric = number("256 B", "Bytes of the vector in a packet", p, "B", whole=True, at_least=1)
    header: Numeric = number("82 B", "Its other bytes on the wire", h_p, "B")
    link_rate: Numeric = number("100 Gb/s", "Of every link", C, "B/s", positive=True)
    link_delay: Numeric = number("300 ns", "Along a link, with its ends' interfaces", t_link, "s")
    pipeline_latency: Numeric = number("600 ns", "Through a switch", t_pipe, "s")
    radix: Numeric = number(32, "Children of a switch", k, whole=True, at_least=2, at_most=2**24, span=(2, 64))
    slots: Numeric = number(8192, "Sums that a switch holds at once", N_slots, whole=True, at_least=1, span=(1, 2**14))
    window: Numeric = number(256, "Packets that a host has outstanding", W, whole=True, at_least=1, span=(1, 1024))
    host_rate: Numeric = number(
        "9 GB/s", "Bytes of the vector that a host packs a second", B_host, "B/s", positive=True
    )
    host_overhead: Numeric = number("3 us", "What a call costs besides its packets", t0, "s")

    metrics = (
        Metric("time", "The allreduce in the switches", T, "s", tolerance=0.05),
        Metric("host_time", "The quickest of recursive doubling, ring and Rabenseifner", T_host, "s", tolerance=0.05),
        Metric("speedup", "That over the switches' time", X, tolerance=0.05, higher_is_better=True),
        Metric(
            "crossover_size",
            "The least size at which the switches are quicker; inf if none",
            m_star,
            "B",
            simulated=False,
        ),
    )
    assumptions = (
        "All hosts start together, every packet is padded to its full size, and none is lost.",
        "A switch stores and forwards, and adds at the rate of its links.",
        f"The hosts' algorithms are Collective's. {LOGGOPS[0]}",
    )
    evidence = Evidence(
        "hardware",
        "Fitted to mpitofino's allreduce on one Tofino switch, which gives the packet; the slots and window are "
        "SwitchML's. Trees of switches are checked against our own simulation only.",
    )
    fitting = Fitting(
        free=["host_overhead", "host_rate"],
        needs=["size"],
        fixed_because={"pipeline_latency": "on one switch it cannot be told from host_overhead"},
    )
    usual_axis = "size"

    def givens(self) -> dict[sp.Symbol, Numeric]:
        return {**self.costs().values, **super().givens()}

    def formulas(self) -> Iterable[Formula]:
        quickest, crossing, uneven = _equations()
        hosts, folded = (m, P, *INPUTS), np.vectorize(self._folded, otypes=[float])
        return [
            *_in_the_switch(),
            Solved(
                T_host,
                [quickest],
                "Folded ranks start late, so by Collective's recurrence",
                folded,
                hosts,
                where=uneven,
            ),
            Solved(T_host, [quickest], "The hosts, each algorithm as in Collective", self._in_step, hosts),
            Formula(X, T_host / T, "The speed-up"),
            Solved(m_star, [crossing], "Sought up to 4 GiB", self._crossover, (P, *INPUTS, *_OWN)),
        ]

    def caveats(self) -> Iterable[tuple[Numeric, str]]:
        yield from super().caveats()
        largest = self.replace(size=_SIZES[-1].round(), ranks=2 ** np.ceil(np.log2(self.ranks))).predict()
        if np.any(slower := np.less(largest.speedup, 1)):  # only then is the search for the crossover needed
            regained = slower & np.isfinite(largest.crossover_size)
            yield regained, "the hosts win the largest vectors back, so the crossover is not the only one"

    def _in_step(self, size: Numeric, ranks: Numeric, *costs: Numeric) -> Numeric:
        machine = Costs(dict(zip(INPUTS, costs, strict=True)), self.regimes)
        finishes = (collectives.times("allreduce", name, False).finish for name in ON_HOSTS)
        return np.min(
            np.broadcast_arrays(*(collectives.evaluate(each, machine, size, ranks, 1) for each in finishes)), axis=0
        )

    def _folded(self, size: float, ranks: float, *costs: float) -> float:
        job = staggered_arrivals.Job(Costs(dict(zip(INPUTS, costs, strict=True)), self.regimes), size, 1)
        return min(
            staggered_arrivals.finish_times("allreduce", name, np.zeros(int(ranks)), job).max() for name in ON_HOSTS
        )

    def _crossover(self, ranks: Numeric, *values: Numeric) -> Numeric:
        sizes = _SIZES.reshape(-1, *[1] * max(map(np.ndim, (ranks, *values))))
        switch = Sheet(_in_the_switch(), {m: sizes, P: ranks, **dict(zip(_OWN, values[len(INPUTS) :], strict=True))})[T]
        lead = self._in_step(sizes, ranks, *values[: len(INPUTS)]) - switch
        first = np.argmax(lead >= 0, axis=0)
        behind, ahead = (np.take_along_axis(lead, at[None], axis=0)[0] for at in (first - 1, first))
        between = _SIZES[first - 1] + (_SIZES[first] - _SIZES[first - 1]) * behind / (behind - ahead)
        return np.select([ahead < 0, first == 0], [np.inf, 0], between)

    def _rivals(self) -> list[Collective]:
        return [Collective(**self.transport(), algorithm=name, ranks=self.ranks, size=self.size) for name in ON_HOSTS]

    def plan(self, length: int | None) -> Plan:
        rivals, packets = [each.plan(None) for each in self._rivals()], max(1, math.ceil(self.size / self.payload))
        memory = 8 * self.ranks * (10 + min(self.window, self.slots, packets)) + max(each.memory for each in rivals)
        return Plan(1, packets * self.ranks + sum(each.events for each in rivals), memory, replications=1)

    def play(self, run: Run) -> Mapping[str, float]:
        time = self.play_in_switches(run)
        on_hosts = min(each.play(Run(run.rng, 1, run.report))["finish_time"] for each in self._rivals())
        return {"time": time, "host_time": on_hosts, "speedup": on_hosts / time}

    def play_in_switches(self, run: Run) -> float:
        from fabriclab.mpi.kernels.switch import Tree, send_packets

        parent: list[int] = []
        level, packets = self.ranks, max(1, math.ceil(self.size / self.payload))
        while level > 1:
            parent += (len(parent) + level + np.arange(level) // self.radix).tolist()
            level = math.ceil(level / self.radix)
        returned = np.zeros((min(self.window, self.slots, packets), self.ranks))
        up, down, ready = np.zeros((3, len(parent) + 1))
        tree = Tree(np.array([*parent, -1]), np.full(self.ranks, self.host_overhead), up, down, ready, returned)
        host, wire, sent = self.payload / self.host_rate, (self.payload + self.header) / self.link_rate, 0
        for count in run.chunks(packets, 2**20 // self.ranks + 1, self.ranks):
            send_packets(tree, sent, count, host, wire, self.link_delay, self.pipeline_latency)
            sent += count
        return float(returned.max())


@cache
def _equations() -> tuple[sp.Basic, ...]:
    quickest = sp.Min(*sp.symbols("T_doubling T_ring T_Rabenseifner"))
    crossing = sp.Eq(*(sp.Function(each.name)(m_star) for each in (T, T_host)))
    return sp.Eq(T_host, quickest, evaluate=False), crossing, (collectives.APART.extra > 0) & (P < 1024)
