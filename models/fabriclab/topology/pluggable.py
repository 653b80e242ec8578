"""What a topology offers to a model that takes it as a plug-in. That model's ranks fill the placement's nodes in order.

Its `check` calls `check_room`. Its closed form asks `at_distance` and `within_groups`, both of which
broadcast. Its simulation uses `plan_flows`, `has_neighbours` and `play_rounds`.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fabriclab.core.errors import FabriclabError
from fabriclab.core.parameters import Array, Numeric
from fabriclab.core.pointwise import numbering
from fabriclab.core.simulation import Plan
from fabriclab.engine import flows
from fabriclab.engine.runner import Outcome, Wires
from fabriclab.engine.schedule import Round
from fabriclab.topology.inputs import traffic
from fabriclab.topology.inputs.traffic import Demand
from fabriclab.topology.job import FINE, PlacedJob
from fabriclab.topology.simulator.flows import Placed
from fabriclab.topology.solvers.loads import Profile

_MOST_RANKS = 2**21
_HOSTS_DAYS = 16


class Contention(NamedTuple):
    """A round takes `factor` times as long as the busiest node's bytes would on one link, and `latency` more."""

    factor: Numeric
    latency: Numeric


class Steps(NamedTuple):
    """The steps of a collective that leave a node. Bytes are for a size of 1."""

    times: Array
    largest: Array
    node_bytes: Array
    factors: Array
    mean_latency: Array
    worst_latency: Array


class Pluggable(PlacedJob):
    def check_room(self, ranks: Numeric, ranks_per_node: Numeric = 1) -> None:
        """Raise an error if the ranks need more nodes than there are."""
        needed = np.ceil(np.divide(ranks, ranks_per_node))
        rooms = [each._room() for each in self._layouts()]
        needed, room = np.broadcast_arrays(needed, np.reshape(rooms, self.array_shape if rooms[1:] else ()))
        if (short := needed > room).any():
            raise FabriclabError(f"the ranks need {needed[short][0]:.0f} nodes, and {self._offer(room[short][0])}")
        if np.max(ranks) > _MOST_RANKS:
            raise FabriclabError(f"loads are worked out rank by rank, for at most {_MOST_RANKS}")

    def at_distance(self, ranks: Numeric, distance: Numeric, ranks_per_node: Numeric = 1) -> Contention:
        """Each rank sends to the one that is so much higher, round the ring."""
        return self._contention(traffic.shift, ranks, ranks_per_node, distance)

    def within_groups(
        self, ranks: Numeric, group: Numeric, ranks_per_node: Numeric = 1, stride: Numeric = 1
    ) -> Contention:
        """Each rank sends to all others of its group, which is so many ranks that are `stride` apart."""
        return self._contention(traffic.within_groups, ranks, ranks_per_node, np.minimum(group, ranks), stride)

    def _contention(self, kind: Callable[..., Demand], ranks: Numeric, per_node: Numeric, *more: Numeric) -> Contention:
        self.check_room(ranks, per_node)
        points = list(self.points())
        each = np.vectorize(lambda at, *whole: points[at]._round(kind, *map(round, whole)), otypes=[float, float])
        return Contention(*(values[()] for values in each(numbering(self), ranks, per_node, *more)))

    def _round(self, kind: Callable[..., Demand], ranks: int, per_node: int, *more: int) -> tuple[float, float]:
        steps = self._as_steps(self._remember("_round_profile", kind, ranks, per_node, *more))
        return (steps.factors[0], steps.mean_latency[0]) if len(steps.times) else (0, 0)

    def _round_profile(self, kind: Callable[..., Demand], ranks: int, per_node: int, *more: int) -> Profile:
        return self._profile_of([(1, kind(ranks, *more))], ranks, per_node, _HOSTS_DAYS)

    def under_collective(self, collective: str, algorithm: str, ranks: int, ranks_per_node: int) -> Steps:
        """At a single point."""
        return self._as_steps(self._remember("_collective_profile", collective, algorithm, ranks, ranks_per_node))

    def _collective_profile(self, collective: str, algorithm: str, ranks: int, per_node: int) -> Profile:
        steps = traffic.demands(self._rounds(collective, algorithm, ranks, per_node), ranks, 1 / FINE)
        return self._profile_of(steps, ranks, per_node, _HOSTS_DAYS)

    def _as_steps(self, profile: Profile) -> Steps:
        busy, *hops = (
            each[len(each) > 1 :].mean(axis=0) for each in (profile.busy, profile.mean_hops, profile.most_hops)
        )
        factors = busy * self.link_rate / profile.node_bytes
        return Steps(*profile[:3], factors, *(each * self._per_hop() for each in hops))

    def play_rounds(
        self,
        rounds: Sequence[Round],
        work: Array,
        wires: Wires,
        loops: int = 1,
        report: Callable[[float], object] = lambda events: None,
        rng: np.random.Generator | None = None,
        sending: flows.Sending = flows.Sending(),  # noqa: B008 (it is immutable)
    ) -> Outcome:
        """As `loggops.play`, on this topology's links. `rng` draws the other jobs, if there are any."""
        ranks, per_node = work.shape[1], int(wires.ranks_per_node)
        self.check_room(ranks, per_node)
        nodes = self._nodes(-(-ranks // per_node))
        day = next(self._days(nodes, rng), None)
        network = Placed(self.wiring(), nodes.repeat(per_node)[:ranks], self._per_hop(), day)
        return flows.play(
            rounds, work, wires, flows.Fabric(network, sending, day.others if day else None), loops, report
        )

    def plan_flows(self, messages: float, routes: float, at_a_time: float) -> Plan:
        """The size of a run of so many messages, over so many different routes, of which so many flow at a time."""
        wiring, rng = self.wiring(), np.random.default_rng(0)
        sources, targets = rng.integers(wiring.nodes, size=(2, 16))
        crowded = wiring.adapted(Demand(sources, targets, np.full(16, 1e6 * wiring.link_rate)))
        links = 2 + len(crowded.paths(sources, targets).links) / 16
        others = wiring.nodes * self.has_neighbours
        memory = 40 * links * routes + (300 + 100 * links) * (at_a_time + others) + 100 * len(wiring.capacity)
        return Plan(1, links * (10 * messages + others * min(messages, 1000)), memory, 1)
