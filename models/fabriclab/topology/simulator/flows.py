"""A job on a wiring, as the flow simulator's network."""

import numpy as np

from fabriclab.core.parameters import Array
from fabriclab.engine.flows import Paths
from fabriclab.engine.schedule import Step
from fabriclab.topology.inputs.other_jobs import Day
from fabriclab.topology.inputs.traffic import Demand
from fabriclab.topology.inputs.wiring import Wiring
from fabriclab.topology.solvers.loads import routed


class Placed:
    """Rank r is on `nodes[r]`. A schedule's sizes count `unit` bytes each. It tallies what it has routed."""

    def __init__(self, wiring: Wiring, nodes: Array, per_hop: float, day: Day | None, unit: float = 1) -> None:
        self.wiring, self.nodes, self.per_hop, self.day, self.unit = wiring, nodes, per_hop, day, unit
        self.capacity = wiring.capacity / unit
        self.carried = np.zeros(len(self.capacity))

    def routes(self, step: Step) -> tuple[Paths, Array]:
        sources, targets, sizes = self.nodes[step.sources], self.nodes[step.targets], np.maximum(step.sizes, 1.0)
        demand = Demand(step.sources, step.targets, sizes).onto(self.nodes, self.wiring.nodes)
        paths = routed(self.wiring, demand, self.day).paths(sources, targets)
        self.carried += paths.loads(sizes * step.times * self.unit, len(self.carried))
        hops = np.bincount(paths.flows, paths.shares * (paths.links >= self.wiring.first_hop), len(sizes))
        return paths, hops * self.per_hop
