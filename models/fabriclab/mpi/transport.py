"""The costs of messages. Every model of the family has them, so a fit of one model serves the others too."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import sympy as sp

from fabriclab.core.fields import choice, number, table
from fabriclab.core.model import Model
from fabriclab.core.parameters import Numeric
from fabriclab.engine.loggops import Wires
from fabriclab.mpi.formulas.costs import BY_COLUMN, INPUTS, B_copy, Costs, G, H, L, L_local, O, S, g, lam, o, o_local
from fabriclab.mpi.inputs.regimes import adjusted, headline, load_regimes

LOGGOPS = (
    "LogGOPS: a message costs each CPU an overhead and each NIC a gap, and its bytes hold the receiver's CPU.",
    "The network between the NICs is never congested.",
)


class Transport(Model):
    latency: Numeric = number("1 us", "L: latency from NIC to NIC", L, "s")
    overhead: Numeric = number("200 ns", "o: CPU time to send a message, and to receive one", o, "s")
    gap: Numeric = number("100 ns", "g: least time between a NIC's messages", g, "s")
    gap_per_byte: Numeric = number("0.08 ns/B", "G: the reciprocal of the bandwidth", G, "s/B")
    overhead_per_byte: Numeric = number(0, "O: CPU time for each byte", O, "s/B", span=(0, 1e-9))
    eager_limit: Numeric = number(
        "16 KiB", "S: a larger message waits for its receiver", S, "B", infinite="unlimited", span=(256, 2**20)
    )
    handshake: bool = choice(True, "Whether a message above eager_limit starts with a request and a reply")
    regimes: pd.DataFrame | None = table(
        None,
        "Costs by message size. L, o and g are then the smallest messages', G and O the largest's, and changing one "
        "moves all the regimes with it",
        load_regimes,
    )

    def _set(self, values: Mapping[str, Any]) -> None:
        """A cost that is not given along with new regimes, or is given as None, is the regimes' own."""
        super()._set(values)
        for name in BY_COLUMN.keys() & self.parameters().keys():
            follows = values.get(name) is None and (name in values or "regimes" in values)
            if follows and self.regimes is not None and name in self.regimes:
                vars(self)[name] = headline(self.regimes, name)

    def givens(self) -> dict[sp.Symbol, Numeric]:
        has_column = self.regimes is not None and "latency_per_byte" in self.regimes
        latency_per_byte = headline(self.regimes, "latency_per_byte") if has_column else 0.0
        return super().givens() | {H: float(self.handshake), lam: latency_per_byte}

    def transport(self) -> dict[str, Any]:
        """These costs, to build another model of the family with."""
        return {name: getattr(self, name) for name in Transport.parameters()}

    def costs(self) -> Costs:
        """The costs in the form that a formula takes."""
        givens = Transport.givens(self)
        return Costs({symbol: givens.get(symbol, 1.0) for symbol in INPUTS}, self.regimes)

    def wires(self) -> Wires:
        """The costs in the form that a simulator takes."""
        regimes = pd.DataFrame({"min_size": [0.0]}) if self.regimes is None else self.regimes
        remote: dict[str, Numeric] = {name: np.full(len(regimes), getattr(self, name, 0.0)) for name in BY_COLUMN}
        for name, column in regimes.items():
            is_parameter = name in self.parameters()
            remote[name] = (
                adjusted(regimes, name, column.index, getattr(self, name)) if is_parameter else column.to_numpy()
            )
        return Wires(remote, {}, float(self.eager_limit), self.handshake)


class NodeTransport(Transport):
    """With shared memory between the ranks of a node."""

    local_latency: Numeric = number("150 ns", "Latency L between ranks of one node", L_local, "s")
    local_overhead: Numeric = number("50 ns", "Overhead o between ranks of one node", o_local, "s")
    copy_rate: Numeric = number(
        "10 GB/s", "Rate at which a core copies into shared memory, or out of it", B_copy, "B/s", positive=True
    )

    def transport(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in NodeTransport.parameters()}

    def plain(self) -> "NodeTransport":
        """Only the costs of messages, for a model that takes this one as its network."""
        if type(self) is NodeTransport:
            return self
        # A subclass works its own costs into the regimes at one point. Arrays move them from there.
        arrays = self._arrays()
        moves_a_break = self.handshake and arrays.keys() & {"eager_limit", "overhead_per_byte"}
        first = self if moves_a_break else next(self.points())
        plain = NodeTransport(**first.transport())
        arrays = {name: value for name, value in arrays.items() if name in plain.parameters()}
        moved = {name: getattr(plain, name) + (value - getattr(first, name)) for name, value in arrays.items()}
        return plain.relaxed(moved | {name: arrays[name] for name in arrays.keys() - BY_COLUMN.keys()})

    def wires(self) -> Wires:
        copying = dict.fromkeys(["gap_per_byte", "overhead_per_byte"], 1 / self.copy_rate)
        return (
            super().wires()._replace(local={"latency": self.local_latency, "overhead": self.local_overhead, **copying})
        )
