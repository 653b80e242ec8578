"""The symbols of the chip and its traffic pattern, and the latency of a packet that meets no other."""

from functools import cache

import sympy as sp

from fabriclab.mesh.formulas.channel import B, L, R, V

k_x = sp.Symbol("k_x")  # routers in a row
k_y = sp.Symbol("k_y")  # rows
D = sp.Symbol("D")  # cycles for a hop
radius = sp.Symbol("r")  # radius of a halo
hot_share = sp.Symbol("h_hot")  # share of packets that go to the hot spot
hot_node = sp.Symbol("n_hot")  # the node that is the hot spot

NETWORK = (k_x, k_y, L, V, B, D, R)  # in the order of the fields of `Network`
PATTERN = (radius, hot_share, hot_node)
CHIP = (*NETWORK, *PATTERN)


@cache
def lone_packet(hops: sp.Expr | int) -> sp.Expr:
    """Cycles at zero load: the routers on its way, then the flits behind its head, and their waits for credits."""
    return D * (hops + 2) + L - 2 + sp.floor((L - 1) / B) * sp.Max(0, R - B)
