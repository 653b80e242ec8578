"""What one message costs under LogGOPS: the terms from which the family's formulas are built."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import sympy as sp

from fabriclab.core.formulas import Formula, Sheet
from fabriclab.core.parameters import Numeric
from fabriclab.mpi.inputs.regimes import adjusted

# What is given
m = sp.Symbol("m")  # a message's bytes
L = sp.Symbol("L")  # the latency from NIC to NIC
o = sp.Symbol("o")  # the CPU's overhead for a message
g = sp.Symbol("g")  # the least gap between a NIC's messages
G = sp.Symbol("G")  # the NIC's time for a byte
O = sp.Symbol("O")  # noqa: E741 (the CPU's time for a byte, under its name in LogGOPS)
S = sp.Symbol("S")  # the eager limit
H = sp.Symbol("H")  # 1 if a rendezvous begins with a handshake, and otherwise 0
lam = sp.Symbol("lambda")  # the latency that each byte adds
phi = sp.Symbol("phi")  # ranks of a node that use its NIC in a round
L_local = sp.Symbol("L_local")  # L within a node
o_local = sp.Symbol("o_local")  # o within a node
B_copy = sp.Symbol("B_copy")  # the rate of a copy into shared memory, or out of it
L_net = sp.Symbol("L_net")  # what a topology adds to L
G_net = sp.Symbol("G_net")  # what a topology adds to G

# One message: see `parts`
n = sp.Symbol("n")  # the bytes after the first
s = sp.Symbol("s")  # how long a send holds the CPU
x = sp.Symbol("x")  # how long a message holds the NIC
w = sp.Symbol("w")  # how long it takes to reach its target
r = sp.Symbol("r")  # how long it holds the target's CPU
v = sp.Symbol("v")  # 1 for a rendezvous, and 0 for an eager message
a = sp.Symbol("a")  # the time of the handshake

# A round of a collective: see `steps`
h = sp.Symbol("h")  # one hop, from the start of a send to the end of its receive
d = sp.Symbol("d")  # how long a send takes to return
sigma = sp.Symbol("sigma")  # from one send to the next
rho = sp.Symbol("rho")  # from one receipt to the next
e0 = sp.Symbol("e_0")  # a lone exchange between two ranks
e = sp.Symbol("e")  # from one exchange to the next
u = sp.Symbol("u")  # the same, for a rank whose partners are ahead of it
z = sp.Symbol("z")  # what the last exchange adds

BY_COLUMN = {"latency": L, "overhead": o, "gap": g, "gap_per_byte": G, "overhead_per_byte": O, "latency_per_byte": lam}
INPUTS = (*BY_COLUMN.values(), S, H, L_local, o_local, B_copy)


@cache
def parts() -> list[Formula]:
    """The parts of one message's time."""
    return [
        Formula(n, sp.Max(m - 1, 0), "The bytes after the first"),
        Formula(s, o + n * O, "A send holds the CPU"),
        Formula(x, g + n * G, "A message holds the NIC"),
        Formula(w, o + L + n * lam, "It reaches its target"),
        Formula(r, o + n * sp.Max(O, G), "It holds the target's CPU until its last byte is in"),
        Formula(v, sp.Piecewise((1, m > S), (0, True)), "Past the eager limit, it is a rendezvous"),
        Formula(a, 2 * v * H * (L + 2 * o), "With a handshake, $H = 1$, that first asks and is answered"),
    ]


@cache
def steps() -> list[Formula]:
    """The `parts`, and the times of a round in which φ ranks of each node use its NIC."""
    returns = sp.Piecewise((s, m <= S), (a + sp.Max(s, x), sp.Eq(H, 1)), (sp.Max(s, w), True))
    asks = v * H > 0
    return [
        *parts(),
        Formula(h, sp.Max(a + w + r, sp.Piecewise((phi * x, phi > 1), (0, True))), "One hop"),
        Formula(d, returns, "A send returns"),
        Formula(sigma, sp.Max(d, phi * x), "From one send to the next"),
        Formula(rho, sp.Max(sp.Piecewise((s + 2 * o, asks), (r, True)), x), "From one receipt to the next"),
        Formula(e0, sp.Piecewise((a + sp.Max(w + r, 2 * s, x), asks), (sp.Max(w, s) + r, True)), "An exchange, alone"),
        Formula(e, sp.Max(e0, phi * x), "From one exchange to the next"),
        Formula(u, v * e + (1 - v) * sp.Max(s + r, phi * x), "The same, for a rank whose partners are ahead of it"),
        Formula(z, sp.Min(e0 - x, sp.Max(phi - 1, 0) * x), "What the last exchange adds to that"),
    ]


def by_size(
    values: Mapping[sp.Symbol, Numeric], regimes: pd.DataFrame | None, size: Numeric
) -> dict[sp.Symbol, Numeric]:
    """The values, with those that the regimes give for a message of that size."""
    if regimes is None:
        return dict(values)
    row = np.maximum(np.searchsorted(regimes["min_size"].to_numpy(), size, side="right") - 1, 0)
    symbols = {name: symbol for name, symbol in BY_COLUMN.items() if name in regimes}
    return {**values, **{each: adjusted(regimes, name, row, values[each]) for name, each in symbols.items()}}


class Costs(NamedTuple):
    """A machine's values for `INPUTS`, and its regimes."""

    values: Mapping[sp.Symbol, Numeric]
    regimes: pd.DataFrame | None

    def at(self, size: Numeric, crossing: Numeric = 1) -> Sheet:
        """The `steps` for messages of a size, where so many ranks of a node use its NIC. 0 is within a node."""
        values = by_size(self.values, self.regimes, size)
        values |= {own: values[own] + values[added] for own, added in ((L, L_net), (G, G_net)) if added in values}
        if np.any(local := np.equal(crossing, 0)):
            copying = 1 / np.asarray(values[B_copy])
            within = {L: values[L_local], o: values[o_local], g: 0, G: copying, O: copying, lam: 0}
            values |= {symbol: np.where(local, value, values[symbol]) for symbol, value in within.items()}
        return Sheet(steps(), values | {m: size, phi: crossing})
