"""A k-ary n-tree, with what made Quadrics' QsNet special."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Literal, get_args

import numpy as np
import sympy as sp

from fabriclab.core.errors import FabriclabError
from fabriclab.core.fields import choice, number
from fabriclab.core.formulas import Formula
from fabriclab.core.parameters import Numeric
from fabriclab.core.pointwise import at_points
from fabriclab.core.simulation import Plan, Run
from fabriclab.core.traits import Metric
from fabriclab.topology.base import ASSUMPTIONS, METRICS, Topology
from fabriclab.topology.formulas import fat_tree as f
from fabriclab.topology.formulas.common import C, T, from_link_loads, m, t_hop, tau
from fabriclab.topology.inputs.qsnet import Nic
from fabriclab.topology.inputs.tree_wiring import TreeWiring
from fabriclab.topology.simulator import qsnet
from fabriclab.topology.solvers import loads
from fabriclab.topology.solvers.loads import Profile
from fabriclab.topology.solvers.qsnet import multicast_tree, software_barrier_time

Routing = Literal["static", "adaptive"]
Switching = Literal["wormhole", "store_and_forward"]
_TRIALS = 2000  # of a replication, if translations miss or packets are corrupted


class FatTree(Topology):
    """A job's traffic on a fat tree, with QsNet's address translation, retransmission and hardware collectives."""

    arity: Numeric = number(4, "A switch's links downwards", f.k, whole=True, at_least=2, at_most=2**20, span=(2, 16))
    levels: Numeric = number(3, "Levels of switches", f.n, whole=True, at_least=1, at_most=20, span=(1, 5))
    taper: Numeric = number(1, "A leaf switch's links down for each one up", f.taper, at_least=1, span=(1, 4))
    routing: Routing = choice(
        "adaptive", "Whether the target's number picks the link up, or packets use all", get_args(Routing)
    )
    switching: Switching = choice("wormhole", "Whether a hop waits for the whole packet", get_args(Switching))
    packet_size: Numeric = number(
        "4 KiB", "Bytes that are stored, checked and resent as one", f.packet, "B", at_least=1
    )
    translation_entries: Numeric = number(
        "unlimited",
        "Pages whose addresses the NIC holds",
        f.E,
        whole=True,
        at_least=1,
        infinite="unlimited",
        span=(4, 1024),
    )
    page_size: Numeric = number(
        "4 KiB", "Bytes that one entry translates", f.page, "B", at_least=1, span=(2**12, 2**21)
    )
    buffers: Numeric = number(
        1,
        "Buffers that a node sends from; each message picks one at random",
        f.buffers,
        whole=True,
        at_least=1,
        at_most=1e9,
        span=(1, 64),
    )
    miss_penalty: Numeric = number("1 us", "Time for the NIC to fetch a missing entry from the host", f.t_miss, "s")
    error_rate: Numeric = number(0, "The chance that a link corrupts a packet", f.e, at_most=0.1, span=(0, 0.01))
    retry_delay: Numeric = number("1 us", "Time from the report of an error to the next try", f.t_retry, "s")
    hardware_collectives: bool = choice(False, "Whether switches copy and combine packets, for contiguous nodes")

    metrics = (
        *METRICS,
        Metric("translation_time", "Time that translation misses add to a message", f.T_translate, "s", tolerance=0.1),
        Metric(
            "retransmission_time",
            "Time that errors add to a message",
            f.T_resend,
            "s",
            tolerance=0.1,
            negligible=m / C / 1000,
        ),
        Metric(
            "barrier_time", "A barrier: in hardware if possible, or else in software", f.T_barrier, "s", tolerance=0.1
        ),
        Metric(
            "multicast_time",
            "A message to all the job's nodes: in hardware if possible",
            f.T_multicast,
            "s",
            tolerance=0.2,
        ),
        Metric(
            "software_barrier_time",
            "A barrier up and down a 4-ary tree of the nodes",
            f.T_soft_barrier,
            "s",
            tolerance=0.1,
        ),
        Metric("software_multicast_time", "A multicast down a binomial tree", f.T_soft_multicast, "s", tolerance=0.2),
    )
    assumptions = (
        *ASSUMPTIONS,
        "A hop is a link, so two nodes of a leaf are two apart. Only the leaves taper.",
        "Translations are replaced by LRU. A miss, or a corrupted packet's round trip, stalls the sender, and slows "
        "all its bytes as it does a message of `size`.",
        "A hardware barrier is a multicast question, the combined answer, and a multicast release. An error on any "
        "link repeats that part. This is our reading of QsNet.",
    )
    _shaped_by = "arity and levels"
    _not_shaping_loads = (
        *Topology._not_shaping_loads,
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
        shape = int(self.arity), int(self.levels), round(float(self.arity / self.taper))
        return TreeWiring(int(self.node_count), float(self.link_rate), *shape, self.routing == "adaptive")

    def _per_hop(self) -> Numeric:
        return self.hop_latency + (self.switching != "wormhole") * self.packet_size / self.link_rate

    def _is_contiguous(self) -> bool:
        return bool(np.ptp(self.nodes()) + 1 == self._ranks())

    def _in_hardware(self) -> bool:
        return self.hardware_collectives and self._is_contiguous()

    # The prediction

    def _own_formulas(self) -> Iterable[Formula]:
        yield Formula(tau, t_hop + (f.packet / C if self.switching != "wormhole" else 0), "A hop")
        yield from f.algebra()
        tree = at_points(self, FatTree._multicast_tree)
        for symbol, shown in f.multicast_tree().items():
            yield self._solved(symbol, shown, tree(symbol))
        barrier = at_points(self, lambda point: [software_barrier_time(point._network(), point.nodes())])
        yield self._solved(f.T_soft_barrier, f.software_barrier(), barrier(0))
        yield self._solved(f.T_soft_multicast, f.SOFTWARE_MULTICAST, self._paced(FatTree._multicast_profile), f.pace)

    def _completion(self, solver: Callable[..., Numeric]) -> Formula:
        shown = from_link_loads()[T]
        shown = shown._replace(meaning=f"{shown.meaning}. A node's own link takes $G$ for a byte")
        return self._solved(T, shown, self._paced(FatTree._job_profile), f.pace)

    def _multicast_tree(self) -> dict[sp.Symbol, float]:
        return {f.in_hardware: self._in_hardware(), **multicast_tree(self.nodes(), float(self.arity), int(self.levels))}

    def _multicast_profile(self) -> Profile:
        return self._profile("multicast", lambda: self._workload().as_multicast().steps(), self._ranks())

    def _paced(self, profile_of: Callable[["FatTree"], Profile]) -> Callable[[Numeric, Numeric], Numeric]:
        """A solver for the time of a profile's steps, from a point's number and its nodes' time for a byte."""
        points = cache(lambda: list(self.points()))

        def time(at: float, pace: float) -> float:
            point = points()[int(at)]
            return loads.job_times(point._network(), profile_of(point), float(point._size()), pace)[0]

        return np.vectorize(time, otypes=[float])

    def caveats(self) -> Iterable[tuple[Numeric, str]]:
        yield from super().caveats()
        if self.hardware_collectives:
            apart = np.reshape([not point._is_contiguous() for point in self.points()], self.array_shape)
            yield apart, "the job's nodes are not contiguous, so its barrier and multicast fall back to software"

    # The simulation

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
        settings = {name: getattr(self, name) for name in Nic._fields if name != "per_hop"}
        network = self._network()
        nic = Nic(**settings, per_hop=network.per_hop)
        return qsnet.play(
            nic, network, self.nodes(), self._workload(), run, arity=int(self.arity), in_hardware=self._in_hardware()
        )
