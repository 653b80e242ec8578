"""A k-ary n-tree, with what made Quadrics' QsNet special."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import sympy as sp

from fabriclab.core.errors import FabriclabError
from fabriclab.core.formulas import Formula, Solved, equation
from fabriclab.core.parameters import Array, Numeric, choice, number
from fabriclab.core.pointwise import POINT, at_points
from fabriclab.core.simulation import Plan, Run
from fabriclab.core.traits import Metric
from fabriclab.engine.schedule import Round, at_once
from fabriclab.topology.base import ASSUMPTIONS, METRICS, B_bisection, H, T, Topology, shown, tau
from fabriclab.topology.inputs import traffic
from fabriclab.topology.inputs.tree_wiring import TreeWiring
from fabriclab.topology.job import FINE, C, m, t_hop, t_node
from fabriclab.topology.simulator import qsnet
from fabriclab.topology.solvers.loads import Profile

k, n, taper, packet, E, page, buffers, t_miss, e, t_retry = sp.symbols(
    "k n t s_packet E s_page N_buffers t_miss e t_retry"
)
pages, miss, packets, pace, top, tree, whole, trip = sp.symbols("n_pages mu n_packets G H_top n_tree c ell_top")
T_translate, T_resend, T_barrier, T_multicast = sp.symbols("T_translate T_resend T_barrier T_multicast")
T_soft_barrier, T_soft_multicast = sp.symbols("T_softbarrier T_softmulticast")
_TRIALS = 2000
_BARRIER_RADIX = 4


class FatTree(Topology):
    """A job's traffic on a fat tree, with QsNet's address translation, retransmission and hardware collectives."""

    arity: Numeric = number(4, "A switch's links downwards", k, whole=True, at_least=2, at_most=2**20, span=(2, 16))
    levels: Numeric = number(3, "Levels of switches", n, whole=True, at_least=1, at_most=20, span=(1, 5))
    taper: Numeric = number(1, "A leaf switch's links down for each one up", taper, at_least=1, span=(1, 4))
    routing: str = choice("adaptive", "The way up: by the target's number, or over all links", ("static", "adaptive"))
    switching: str = choice("wormhole", "Whether a hop waits for the whole packet", ("wormhole", "store_and_forward"))
    packet_size: Numeric = number("4 KiB", "What is stored, checked and resent as one", packet, "B", at_least=1)
    translation_entries: Numeric = number(
        "unlimited",
        "Pages whose addresses the NIC holds",
        E,
        whole=True,
        at_least=1,
        infinite="unlimited",
        span=(4, 1024),
    )
    page_size: Numeric = number("4 KiB", "What an entry translates", page, "B", at_least=1, span=(2**12, 2**21))
    buffers: Numeric = number(
        1,
        "Each message leaves from one of so many, at random",
        buffers,
        whole=True,
        at_least=1,
        at_most=1e9,
        span=(1, 64),
    )
    miss_penalty: Numeric = number("1 us", "The NIC's fetch of an entry from the host", t_miss, "s")
    error_rate: Numeric = number(0, "The chance that a link spoils a packet", e, at_most=0.1, span=(0, 0.01))
    retry_delay: Numeric = number("1 us", "From the news of an error to the next try", t_retry, "s")
    hardware_collectives: bool = choice(False, "Whether switches copy and combine packets, for contiguous nodes")

    metrics = (
        *METRICS,
        Metric("translation_time", "What misses add to a message", T_translate, "s", tolerance=0.1),
        Metric("retransmission_time", "What errors add to it", T_resend, "s", tolerance=0.1, negligible=m / C / 1000),
        Metric("barrier_time", "In hardware if that can be, or else in software", T_barrier, "s", tolerance=0.1),
        Metric("multicast_time", "A message to all the job's nodes, likewise", T_multicast, "s", tolerance=0.2),
        Metric("software_barrier_time", "Up and down a 4-ary tree of the nodes", T_soft_barrier, "s", tolerance=0.1),
        Metric("software_multicast_time", "Down a binomial tree", T_soft_multicast, "s", tolerance=0.2),
    )
    assumptions = (
        *ASSUMPTIONS,
        "A hop is a link, so two nodes of a leaf are two apart. Only the leaves taper.",
        "Translations are replaced by LRU. A miss, or a spoilt packet's round trip, stalls the sender, and slows all "
        "its bytes as it does a message of `size`.",
        "A hardware barrier is a multicast question, the combined answer, and a multicast release. An error on any "
        "link repeats that part. This is our reading of QsNet.",
    )
    _shaped_by = "arity and levels"
    _timing = (
        *Topology._timing,
        "switching",
        "packet_size",
        "translation_entries",
        "page_size",
        "buffers",
        "miss_penalty",
        "error_rate",
        "retry_delay",
        "hardware_collectives",
    )

    @property
    def node_count(self) -> Numeric:
        return np.power(self.arity, self.levels, dtype=float)

    def _check_shape(self) -> None:
        super()._check_shape()
        arity, taper = np.broadcast_arrays(self.arity, self.taper)
        if (odd := np.abs(np.rint(arity / taper) * taper / arity - 1) > 0.01).any():
            raise FabriclabError(
                f"taper: {taper[odd][0]:g} leaves a switch of arity {arity[odd][0]:g} with "
                f"{arity[odd][0] / taper[odd][0]:.3g} links up; expected a whole number of them"
            )

    def wiring(self) -> TreeWiring:
        shape = int(self.arity), int(self.levels), round(self.arity / self.taper)
        return TreeWiring(int(self.node_count), self.link_rate, *shape, self.routing == "adaptive")

    def _per_hop(self) -> Numeric:
        return self.hop_latency + (self.switching != "wormhole") * self.packet_size / self.link_rate

    def _is_contiguous(self) -> bool:
        return bool(np.ptp(self.nodes()) + 1 == self._ranks())

    def _barrier_steps(self) -> list[tuple[Array, Array]]:
        return traffic.up_and_down_a_tree(self._ranks(), _BARRIER_RADIX)

    def _software_barrier(self) -> list[float]:
        nodes, wiring, ready = self.nodes(), self.wiring(), np.zeros(self._ranks())
        for sources, targets in self._barrier_steps():
            flight = self.node_latency + self._per_hop() * wiring.hops(nodes[sources], nodes[targets])
            np.maximum.at(ready, targets, ready[sources] + flight)
        return [ready.max()]

    def _multicast_rounds(self) -> list[Round]:
        return self._rounds("bcast", "binomial_far_first", self._ranks())

    def _multicast_profile(self) -> Profile:
        return self._profile_of(traffic.demands(self._multicast_rounds(), self._ranks(), 1 / FINE), self._ranks())

    def _multicast_tree(self) -> dict[sp.Symbol, float]:
        first, last = self.nodes().min(), self.nodes().max()
        below = [last // self.arity**level - first // self.arity**level + 1 for level in range(int(self.levels))]
        height = sum(count > 1 for count in below)
        return {
            whole: self.hardware_collectives and self._is_contiguous(),
            top: 2 * height,
            tree: height + sum(below[:height]),
        }

    def _paced(self, profile: str) -> Callable[[Numeric, Numeric], Numeric]:
        """From a point, and its nodes' time for a byte, to the time of the steps that the method `profile` gives."""
        points = cache(lambda: list(self.points()))

        def time(at: float, per_byte: float) -> float:
            point = points()[int(at)]
            return point._times(point._remember(profile), point._size(), per_byte)[0]

        return np.vectorize(time, otypes=[float])

    def _completion(self, solver: Any) -> Formula:
        equations, meaning = shown()[T]
        meaning = f"{meaning}. A node's own link takes $G$ for a byte"
        return Solved(T, equations, meaning, self._paced("_profile"), [POINT, pace])

    def _own_formulas(self) -> Iterable[Formula]:
        yield Formula(tau, t_hop + (packet / C if self.switching != "wormhole" else 0), "A hop")
        yield from _closed_forms()
        solver = at_points(self, FatTree._multicast_tree)
        for symbol, (equations, meaning) in _tree_terms().items():
            yield Solved(symbol, equations, meaning, solver(symbol), [POINT])
        barrier, multicast = _software_terms()
        yield Solved(T_soft_barrier, *barrier, at_points(self, FatTree._software_barrier)(0), [POINT])
        yield Solved(T_soft_multicast, *multicast, self._paced("_multicast_profile"), [POINT, pace])

    def caveats(self) -> Iterable[tuple[Numeric, str]]:
        yield from super().caveats()
        if self.hardware_collectives:
            apart = np.reshape([not point._is_contiguous() for point in self.points()], self.array_shape)
            yield apart, "the job's nodes are not contiguous, so its barrier and multicast fall back to software"

    def _nic(self) -> qsnet.Nic:
        own = {name: getattr(self, name) for name in qsnet.Nic._fields[:-1]}
        return qsnet.Nic(**own, per_hop=self._per_hop())

    def plan(self, length: int | None) -> Plan:
        plan, misses = super().plan(None), np.isfinite(self.translation_entries)
        if not (misses or self.error_rate):
            return plan
        trials = length or _TRIALS
        links = 1.5 * self._ranks() if self.hardware_collectives else 2 * self.levels
        tries = np.exp(min(-links * np.log1p(-self.error_rate), 100))
        events = 20 * trials * tries * self.levels + 200 * misses * self._size() / self.page_size
        return Plan(trials, plan.events + events + 30 * misses * min(self.translation_entries, 1e12), plan.memory, 5)

    def play(self, run: Run) -> Mapping[str, float]:
        nic, size, nodes, (rounds, unit) = self._nic(), self._size(), self.nodes(), self._schedule()
        translating = qsnet.translation_time(nic, size, run)
        resending = qsnet.retransmission_time(nic, size, self.wiring(), nodes, rounds, run)
        per_byte = 1 / self.link_rate + (translating + resending) / size
        measured = self._measured(*self._run(rounds, unit, run, pace=per_byte))
        empty = [each for ends in self._barrier_steps() for each in at_once(*ends, 0 * ends[0], len(nodes))]
        barrier, _ = self._run(empty, 1, run, eager=True)
        multicast, _ = self._run(self._multicast_rounds(), size / FINE, run, pace=per_byte)
        software = barrier, multicast
        if self.hardware_collectives and self._is_contiguous():
            barrier, multicast = qsnet.hardware_times(nic, size, int(self.arity), nodes, run)
            multicast += translating
        names = (metric.name for metric in self.metrics[len(METRICS) :])
        return measured | dict(zip(names, (translating, resending, barrier, multicast, *software), strict=True))


@cache
def _closed_forms() -> list[Formula]:
    uplinks = sp.floor(k / taper + sp.S.Half)
    halves = sp.Piecewise(
        (k ** (n - 1) * uplinks / 2, sp.Eq(sp.Mod(k, 2), 0)), ((k - 1 + uplinks * (k ** (n - 1) - 1)) / 2, True)
    )
    hardware = sp.Eq(whole, 1)

    def resent(links: Any, hops: Any) -> sp.Expr:
        return packets * ((1 - e) ** -links - 1) * (m / packets / C + 2 * hops * tau + t_retry)

    return [
        Formula(B_bisection, C * sp.floor(k / 2), "One switch", where=sp.Eq(n, 1)),
        Formula(B_bisection, C * halves, "Half of the leaves' links up"),
        Formula(pages, sp.ceiling(m / page), "A message's pages"),
        Formula(
            miss,
            sp.Max(1 - sp.floor(E / pages) / buffers, 0),
            "LRU keeps the last few buffers whole, and no part of another",
        ),
        Formula(T_translate, miss * pages * t_miss, "Each missing page stalls the NIC"),
        Formula(packets, sp.ceiling(m / packet), "A message's packets"),
        Formula(T_resend, resent(H, H), "A spoilt packet costs its own time, a round trip and a pause"),
        Formula(pace, 1 / C + (T_translate + T_resend) / m, "A node's time for a byte"),
        Formula(trip, t_node + tau * top, "To the top of the job's subtree, and down to every node"),
        Formula(
            T_barrier,
            3 * ((trip + t_retry) * (1 - e) ** -tree - t_retry),
            "Question, answer and release",
            where=hardware,
        ),
        Formula(T_barrier, T_soft_barrier, "Without the hardware"),
        Formula(
            T_multicast, trip + m / C + T_translate + resent(tree, top), "Switches copy the packets", where=hardware
        ),
        Formula(T_multicast, T_soft_multicast, "Without the hardware"),
    ]


@cache
def _tree_terms() -> dict[sp.Symbol, tuple[Sequence[sp.Eq], str]]:
    first, last, level, P = sp.symbols("a b l P")
    below = sp.floor(last / k**level) - sp.floor(first / k**level) + 1
    return {
        whole: (
            equation(whole, sp.Piecewise((1, sp.Eq(last - first + 1, P)), (0, True))),
            "The hardware, if there is any, serves a job with all the nodes from $a$ to $b$",
        ),
        top: (equation(top, 2 * sp.Sum(sp.Min(below - 1, 1), (level, 0, n - 1))), "The hops between those two"),
        tree: (equation(tree, top / 2 + sp.Sum(below, (level, 0, top / 2 - 1))), "The links of a multicast"),
    }


@cache
def _software_terms() -> list[tuple[Sequence[sp.Eq], str]]:
    i, j, step = sp.symbols("i j k")
    ready, hops = sp.IndexedBase("t"), sp.IndexedBase("h")
    meeting = sp.Max(ready[step, i], sp.Function(r"\max_j")(ready[step, j] + t_node + tau * hops[i, j]))
    return [
        (
            equation(ready[step + 1, i], meeting) + equation(T_soft_barrier, sp.Function(r"\max")(ready[step, i])),
            "In each step a node hears from its children $j$, or from its parent",
        ),
        (equation(T_soft_multicast, T), "The time $T$ below, for the steps of a binomial tree"),
    ]
