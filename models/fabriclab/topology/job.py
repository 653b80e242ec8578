"""A job on a network: its traffic, its nodes, and the loads that follow. Every topology starts from this."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import sympy as sp

from fabriclab.core.errors import FabriclabError, located
from fabriclab.core.model import Model
from fabriclab.core.parameters import Array, Numeric, choice, field_of, number
from fabriclab.engine.collectives import ALGORITHMS, Call, algorithm_choice, check_algorithm, our_name, rounds_of
from fabriclab.engine.schedule import Round
from fabriclab.readers.matrix import check_nodes, load_matrix
from fabriclab.topology.inputs import placement, traffic
from fabriclab.topology.inputs.other_jobs import Day
from fabriclab.topology.inputs.placement import MOST_NODES, WORDS, Placement
from fabriclab.topology.inputs.traffic import Demand
from fabriclab.topology.inputs.wiring import Wiring
from fabriclab.topology.solvers import loads
from fabriclab.topology.solvers.loads import Profile

m, P, C, t_hop, t_node = sp.symbols("m P C t_hop t_node")
FINE = 2**30  # a schedule counts whole bytes, so it is written for this size and then scaled
_USUAL_SIZE = 2**20


@dataclass(frozen=True)
class _Alike:
    """A topology that equals any other with the same loads, so that those are worked out once."""

    key: tuple[Any, ...]
    model: Any = field(compare=False)


@lru_cache(1024)
def _remembered(alike: _Alike, method: str, *arguments: Any) -> Any:
    return getattr(alike.model, method)(*arguments)


class PlacedJob(Model):
    traffic: Any = choice("uniform", "Who sends to whom: a pattern, or a matrix", traffic.PATTERNS, load_matrix)
    collective: str = choice("none", "A collective, in place of the pattern", ("none", *ALGORITHMS))
    algorithm: str | None = algorithm_choice()
    size: Numeric = number(
        None,
        "A message, or a collective's size; none is 1 MiB, or a matrix's own bytes",
        m,
        "B",
        at_least=1,
        at_most=2**40,
        span=(64, 2**26),
    )
    job_nodes: Numeric = number(
        None,
        "The job's nodes, with a rank each; none is all",
        P,
        whole=True,
        at_least=2,
        at_most=MOST_NODES,
        span=(2, 64),
    )
    placement: str = field_of(Placement)("packed", "Which nodes those are", WORDS)
    hot_spot_share: Numeric = number(
        0.1, "The hot spot's share of each node's bytes; it is rank 0", sp.Symbol("h_hot"), at_most=1, span=(0, 1)
    )
    layout_seed: Numeric = number(
        0, "Decides a permutation and a random placement", sp.Symbol("seed"), whole=True, at_most=2**53, span=(0, 8)
    )
    link_rate: Numeric = number("100 Gb/s", "A link's bytes a second, each way", C, "B/s", positive=True)
    hop_latency: Numeric = number("100 ns", "A link and the switch behind it", t_hop, "s")
    node_latency: Numeric = number("1 us", "What the two ends add to a message", t_node, "s")

    _shaped_by: ClassVar[str] = ""  # the parameters that give the count of nodes
    # Parameters on which the loads for a size of 1 do not depend.
    _timing: ClassVar[Sequence[str]] = ("size", "hop_latency", "node_latency")

    # What a topology writes

    @property
    def node_count(self) -> Numeric:
        raise NotImplementedError

    def wiring(self) -> Wiring:
        """At a single point."""
        raise NotImplementedError

    @property
    def has_neighbours(self) -> bool:
        """Whether other jobs share the links, so that no two runs are alike."""
        return False

    def _per_hop(self) -> Numeric:
        return self.hop_latency

    def _grid(self, ranks: int) -> tuple[int, ...]:
        return traffic.cube(ranks)

    def _group_size(self) -> int | None:
        return None

    def _taken(self) -> Array:
        """The nodes that other jobs are known to have."""
        return np.zeros(0, int)

    def _days(self, nodes: Array, rng: np.random.Generator | None = None, most: float = math.inf) -> Iterator[Day]:
        """The others' traffic beside a job on those nodes. Without `rng`, the days that the closed form is for."""
        return iter(())

    # The job

    def nodes(self) -> Array:
        """The job's nodes, in the order of its ranks."""
        self._givens_at_a_point()
        return self._nodes(self._ranks())

    def _is_matrix(self) -> bool:
        return isinstance(self.traffic, pd.DataFrame) and self.collective == "none"

    def _ranks(self) -> int:
        if self.job_nodes is not None:
            return int(self.job_nodes)
        if self._is_matrix():
            return int(
                self.traffic["size"].iloc[0]
                or min(self.traffic[["source", "destination"]].max(axis=None) + 1, self._room())
            )
        return self._room()

    def _room(self) -> int:
        """The most nodes that the job can have."""
        return int(self.node_count) - len(self._taken()) if self.placement in WORDS else len(self._listed())

    def _listed(self) -> Array:
        with located("placement"):
            return placement.listed(self.placement, int(self.node_count), self._group_size())

    def _nodes(self, wanted: int) -> Array:
        if self.placement not in WORDS:
            return self._listed()[:wanted]
        everything = np.arange(int(self.node_count))
        nodes = placement.chosen(self.placement, wanted, everything, int(self.layout_seed))
        if np.isin(nodes, self._taken()).any():
            return placement.chosen(
                self.placement, wanted, np.setdiff1d(everything, self._taken()), int(self.layout_seed)
            )
        return nodes

    def _size(self) -> Numeric:
        if self.size is not None:
            return self.size
        return traffic.mean_sent(self.traffic) if self._is_matrix() else _USUAL_SIZE

    def _pattern(self) -> Demand:
        return traffic.pattern(self.traffic, self._grid(self._ranks()), self.hot_spot_share, int(self.layout_seed))

    def _rounds(self, collective: str, algorithm: str | None, ranks: int, per_node: int = 1) -> list[Round]:
        return rounds_of(collective, our_name(collective, algorithm), Call(ranks, FINE, per_node))

    def _steps(self) -> Iterable[tuple[float, Demand]]:
        if self.collective == "none":
            return [(1, self._pattern())]
        return traffic.demands(
            self._rounds(self.collective, self.algorithm, self._ranks()), self._ranks(), 1 / FINE, self._most_steps()
        )

    def _most_steps(self) -> int:
        """Of an algorithm with a different step for each rank, so many are worked out."""
        return traffic.SAMPLED_STEPS if self.has_neighbours else max(traffic.SAMPLED_STEPS, 2**16 // self._ranks())

    def _check_shape(self) -> None:
        count = np.asarray(self.node_count)
        if count.min() < 2 or count.max() > MOST_NODES:
            odd = count.min() if count.min() < 2 else count.max()
            raise FabriclabError(f"{self._shaped_by} give {odd:.7g} nodes; expected from 2 to {MOST_NODES}")

    def check(self) -> None:
        self._check_shape()
        if self.collective != "none":
            check_algorithm(self.collective, self.algorithm)
        elif self.algorithm:
            raise FabriclabError(f"algorithm: {self.algorithm} is given, so say which collective it is for")
        for point in self._layouts():
            point._check_job()

    def _layouts(self) -> Iterable[Self]:
        """A point for each size of machine and job, at least."""
        shaping = [name for name in self._arrays() if self.numeric_parameter(name).whole]
        return self.points() if shaping else [self]

    def _check_job(self) -> None:
        ranks, room = self._ranks(), self._room()
        if ranks < 2:
            raise FabriclabError(f"placement: a job needs two nodes, and has {ranks}; separate a list's with spaces")
        if self.placement not in WORDS and len(shared := np.intersect1d(self._listed(), self._taken())):
            raise FabriclabError(f"placement: node {shared[0]} belongs to another job")
        if isinstance(self.traffic, pd.DataFrame):
            with located("traffic"):
                check_nodes(self.traffic, min(ranks, room))
                if not len(traffic.matrix(self.traffic).sizes):
                    raise FabriclabError("the matrix has entries only on its diagonal, so nothing is sent")
        if ranks > room:
            raise FabriclabError(f"job_nodes: {ranks} are asked for, and {self._offer(room)}")

    def _offer(self, room: int) -> str:
        return (
            f"the network has {room} free; enlarge its {self._shaped_by.partition(':')[0]}"
            if self.placement in WORDS
            else f"the placement lists {room}"
        )

    # Its loads

    def _remember(self, method: str, *arguments: Any) -> Any:
        """That method's result, which is kept."""
        values = [(name, value) for name, value in vars(self).items() if name not in self._timing]
        key = tuple(
            (name, tuple(each), pd.util.hash_pandas_object(each).to_numpy().tobytes())
            if isinstance(each, pd.DataFrame)
            else each
            for name, each in values
        )
        return _remembered(_Alike((type(self), *key), self), method, *arguments)

    def _profile_of(
        self, steps: Iterable[tuple[float, Demand]], ranks: int, per_node: int = 1, days: float = 0
    ) -> Profile:
        wiring, nodes = self.wiring(), self._nodes(-(-ranks // per_node))
        placed = ((times, each.onto(nodes.repeat(per_node)[:ranks], wiring.nodes)) for times, each in steps)
        return loads.profile(wiring, placed, self._days(nodes, most=days))
