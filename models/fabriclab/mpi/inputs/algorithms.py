"""The algorithms among which a choice is made."""

import numpy as np

from fabriclab.core.parameters import Numeric
from fabriclab.engine.collectives import ALGORITHMS

ON_HOSTS = ("recursive_doubling", "ring", "rabenseifner")  # the allreduces that a switch's is compared with


def candidates(collective: str, ranks_per_node: Numeric) -> list[str]:
    """A collective's algorithms. The node-aware one is left out if no ranks share a node, as it repeats another."""
    return [name for name in ALGORITHMS[collective] if name != "node_aware" or np.any(np.not_equal(ranks_per_node, 1))]
