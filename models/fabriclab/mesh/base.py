"""What the two mesh models share: the chip, the traffic pattern, and the latency of a lone packet."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import sympy as sp

from fabriclab.core.errors import FabriclabError, located
from fabriclab.core.model import Model
from fabriclab.core.parameters import Numeric, choice, number
from fabriclab.mesh.formulas.channel import B, L, R, V
from fabriclab.mesh.inputs.grid import Network
from fabriclab.mesh.inputs.traffic import PATTERNS, Traffic
from fabriclab.readers.matrix import check_nodes, load_matrix

k_x, k_y, D, radius, hot_share, hot_node = sp.symbols("k_x k_y D r h_hot n_hot")
CHIP = [k_x, k_y, L, V, B, D, R, radius, hot_share, hot_node]
TRAFFIC = {k_x, k_y, radius, hot_share, hot_node}
MOST_NODES = 2_000_000

ROUTER_ASSUMPTIONS = (
    "Routers have input buffers, credits and wormhole switching, route along x and then y, and allocate in one "
    "round of iSLIP, as BookSim 2's do.",
    "A channel carries a flit a cycle. A sink never stalls, but its credits take a round trip too.",
    "Node x + side * y is at column x and row y. Under uniform traffic a node also sends to itself.",
)


@cache
def lone_packet(hops: Any) -> sp.Expr:
    """Cycles at zero load: the routers on its way, then the flits behind its head, and their waits for credits."""
    return D * (hops + 2) + L - 2 + sp.floor((L - 1) / B) * sp.Max(0, R - B)


def make_traffic(
    traffic: Any, width: float, height: float, radius: float, hot_share: float, hot_node: float
) -> Traffic:
    """With only what its pattern uses, so that equal traffic is worked out once."""
    size = int(width), int(height)
    if isinstance(traffic, pd.DataFrame):
        flows = traffic[["source", "destination", "weight"]].to_numpy(float)
        return Traffic("matrix", *size, matrix=flows[flows[:, 2] > 0].tobytes())
    if traffic == "hot_spot":
        return Traffic(traffic, *size, hot_share=float(hot_share), hot_node=int(hot_node))
    return Traffic(traffic, *size, radius=int(radius) * (traffic in ("halo", "md_exchange")))


class MeshModel(Model):
    side: Numeric = number(8, "Routers in a row", k_x, whole=True, at_least=1, at_most=4096, span=(2, 32))
    height: Numeric = number(None, "Rows; none is a square", k_y, whole=True, at_least=1, at_most=4096, span=(2, 32))
    traffic: Any = choice("uniform", "Who sends to whom: a pattern, or a matrix", PATTERNS, load_matrix)
    packet_flits: Numeric = number(
        4, "Flits in a packet", L, "flits", whole=True, at_least=1, at_most=1e6, span=(1, 32)
    )
    virtual_channels: Numeric = number(
        2, "Lanes that share a channel", V, whole=True, at_least=1, at_most=32, span=(1, 8)
    )
    buffer_flits: Numeric = number(4, "A lane's buffer", B, "flits", whole=True, at_least=1, at_most=1e6, span=(1, 32))
    router_delay: Numeric = number(3, "Time for a hop", D, "cycles", whole=True, at_least=1, at_most=1000, span=(1, 8))
    credit_round_trip: Numeric = number(
        None,
        "From spending a credit to having it back; none is router_delay + 2",
        R,
        "cycles",
        whole=True,
        at_least=2,
        at_most=2000,
        span=(2, 16),
    )
    halo_radius: Numeric = number(
        1,
        "A halo is the square of nodes within this distance",
        radius,
        whole=True,
        at_least=1,
        at_most=100,
        span=(1, 8),
    )
    hot_spot_share: Numeric = number(
        0.1, "Share of packets for the hot spot; the rest are uniform", hot_share, at_most=1, span=(0, 1)
    )
    hot_spot_node: Numeric = number(
        None, "The hot spot; none is the centre", hot_node, whole=True, at_most=MOST_NODES, span=(0, 63)
    )

    def givens(self) -> dict[sp.Symbol, Numeric]:
        given = super().givens()
        given.setdefault(k_y, self.side)
        given.setdefault(R, self.router_delay + 2)
        given.setdefault(hot_node, self.side // 2 + self.side * (given[k_y] // 2))
        return given

    def check(self) -> None:
        given = self.givens()
        nodes = np.asarray(self.side * given[k_y])
        if nodes.min() < 2 or nodes.max() > MOST_NODES:
            count = nodes.min() if nodes.min() < 2 else nodes.max()
            raise FabriclabError(f"side and height give {count:.0f} nodes; expected from 2 to {MOST_NODES}")
        if np.any(given[R] <= self.router_delay):
            raise FabriclabError("credit_round_trip must be longer than router_delay, since it includes a hop")
        with located("traffic"):
            self._check_traffic(self.traffic)

    def _check_traffic(self, traffic: Any) -> None:
        given = self.givens()
        nodes = self.side * given[k_y]
        if isinstance(traffic, pd.DataFrame):
            for count in np.unique(nodes):
                check_nodes(traffic, int(count))
        elif traffic == "transpose" and np.any(self.side != given[k_y]):
            raise FabriclabError("transpose needs a square mesh, with height equal to side")
        elif traffic == "hot_spot" and np.any(given[hot_node] >= nodes):
            raise FabriclabError(f"hot_spot_node is not on the mesh; expected from 0 to {np.min(nodes) - 1:.0f}")

    def chip(self) -> tuple[Network, Traffic]:
        """The network and the traffic, at a single point."""
        given = self._givens_at_a_point()
        return self._chip_of([given[symbol] for symbol in CHIP])

    def _chip_of(self, values: Sequence[float]) -> tuple[Network, Traffic]:
        return Network(*values[:7]), make_traffic(self.traffic, *values[:2], *values[7:])  # type: ignore[arg-type]

    def _pointwise(self, function: Callable[..., float]) -> Callable[..., Numeric]:
        """`function(network, traffic, ...)` over arrays of the values of CHIP and of its other arguments."""
        return np.vectorize(
            lambda *values: function(*self._chip_of(values[: len(CHIP)]), *values[len(CHIP) :]), [float]
        )
