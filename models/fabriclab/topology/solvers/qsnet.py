"""The trees over which a fat tree's barrier and multicast run."""

import numpy as np
import sympy as sp

from fabriclab.core.parameters import Array
from fabriclab.topology.formulas.fat_tree import top, tree
from fabriclab.topology.inputs.qsnet import BARRIER_RADIX
from fabriclab.topology.inputs.traffic import up_and_down_a_tree
from fabriclab.topology.inputs.wiring import Network


def software_barrier_time(network: Network, nodes: Array) -> float:
    ready = np.zeros(len(nodes))
    for sources, targets in up_and_down_a_tree(len(nodes), BARRIER_RADIX):
        flight = network.node_latency + network.per_hop * network.wiring.hops(nodes[sources], nodes[targets])
        np.maximum.at(ready, targets, ready[sources] + flight)
    return ready.max()


def multicast_tree(nodes: Array, arity: float, levels: int) -> dict[sp.Symbol, float]:
    """The hops and the links of a multicast to all nodes from the job's lowest to its highest."""
    first, last = nodes.min(), nodes.max()
    below = [last // arity**level - first // arity**level + 1 for level in range(levels)]
    height = sum(count > 1 for count in below)
    return {top: 2 * height, tree: height + sum(below[:height])}
