"""What one message costs under LogGOPS: the terms from which the family's closed forms are built."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import sympy as sp

from fabriclab.core.formulas import Formula, Sheet
from fabriclab.core.parameters import Numeric
from fabriclab.mpi.inputs.regimes import adjusted

m, L, o, g, G, S, H, lam, phi = sp.symbols("m L o g G S H lambda phi")
O = sp.Symbol("O")  # noqa: E741 (the O of LogGOPS)
L_local, o_local, B_copy = sp.symbols("L_local o_local B_copy")
L_net, G_net = sp.symbols("L_net G_net")  # what a topology adds to L and G
n, s, w, r, x, a, h, d, sigma, rho, e, e0, z, u, v = sp.symbols("n s w r x a h d sigma rho e e_0 z u v")
BY_COLUMN = {"latency": L, "overhead": o, "gap": g, "gap_per_byte": G, "overhead_per_byte": O, "latency_per_byte": lam}
INPUTS = (*BY_COLUMN.values(), S, H, L_local, o_local, B_copy)


@cache
def parts() -> list[Formula]:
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
    """For a round in which φ ranks of each node use its NIC."""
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
