"""A two-sided message through a layer like Nemesis in MVAPICH2: shared memory within a node, InfiniBand between."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import sympy as sp

from fabriclab.core.formulas import Formula
from fabriclab.core.parameters import Numeric, choice, number
from fabriclab.core.simulation import Plan, Run
from fabriclab.core.traits import Evidence, Metric
from fabriclab.mpi.calibration import search
from fabriclab.mpi.formulas.costs import (
    BY_COLUMN,
    B_copy,
    G,
    H,
    L,
    L_local,
    O,
    S,
    a,
    by_size,
    m,
    o,
    o_local,
    parts,
    r,
    s,
    v,
    w,
    x,
)
from fabriclab.mpi.simulator import message as message_simulator
from fabriclab.mpi.transport import LOGGOPS, NodeTransport

c, W, Z, N_buffers, N_cache, R0, R1, mu, R, O_used = sp.symbols("c W Z N_buffers N_cache R_0 R_1 mu R O_used")
b_cell, K_cell, b, K, t, N, A = sp.symbols("b_cell K_cell b K t N A")
T, T_W, X, B, S_best = sp.symbols("T T_W X B S_best")


@cache
def _between_nodes() -> list[Formula]:
    asks = v * H
    layered = [
        each if each.symbol == a else Formula(each.symbol, each.expression.subs({o: o + c, O: O_used}), each.meaning)
        for each in parts()
    ]
    by_rdma = sp.Max(a + w + (W - 1) * sp.Max(x, s) + r, w + W * (2 * o + s))
    busiest = sp.Piecewise((by_rdma, asks > 0), (w + (W - 1) * sp.Max(x, r) + r, True))
    saved = sp.Max(O, G) - sp.Max(O * (1 - Z * H), G) - 2 * H * mu * R1
    return [
        Formula(
            O_used, O * (1 - Z * asks), "An eager message is copied. After a handshake, $Z = 1$ lets RDMA do without"
        ),
        *layered,
        Formula(mu, sp.Max(0, 1 - N_cache / N_buffers), "The share of buffers that miss in the registration cache"),
        Formula(R, asks * mu * (R0 + m * R1), "The mean time that each side spends pinning its buffer"),
        Formula(T, 2 * R + a + w + r, "One message"),
        Formula(
            T_W,
            (W + 1) * R + busiest,
            "A window, at the pace of the NIC or of the receiver's CPU",
        ),
        Formula(
            S_best,
            2 * H * (L + 2 * o + mu * R0) / saved,
            "Where the copies cost as much as the handshake",
            where=saved > 0,
        ),
        Formula(S_best, sp.oo, "A rendezvous saves nothing"),
    ]


@cache
def _within_a_node() -> list[Formula]:
    eager, ends = m <= sp.Min(S, b_cell), L_local + 2 * (o_local + c)

    def start(index: sp.Expr, slots: sp.Expr, each: sp.Expr) -> sp.Expr:
        """When a piece is begun, if it needs one of so many slots to come back."""
        return index * each + sp.floor(index / slots) * sp.Max(0, 2 * (each + L_local) - slots * each)

    last = (m - (N - 1) * b) / B_copy
    before = sp.Piecewise((start(N - 2, K, t) + 2 * t + last, N > 1), (0, True))
    return [
        Formula(T, ends + 2 * m / B_copy, "A small message is copied into a cell, and then out", where=eager),
        Formula(
            T_W, T + start(W - 1, K_cell, o_local + c + m / B_copy), "A window waits if the cells run out", where=eager
        ),
        Formula(A, 2 * H * (L_local + 2 * o_local), "A large one asks, and is answered"),
        Formula(N, sp.ceiling(m / b), "It goes in chunks"),
        Formula(t, b / B_copy, "Each takes this long to copy"),
        Formula(
            T, A + ends + sp.Max(start(N - 1, K, t) + 2 * last, before), "One is copied in while another is copied out"
        ),
        Formula(T_W, W * T, "A pair's copy buffers serve one message at a time"),
        Formula(S_best, sp.Min(b + A * B_copy, b_cell), "Where the overlap of the copies pays for the handshake"),
    ]


_RATES = [Formula(X, W / T_W, "Messages a second"), Formula(B, m * X, "Bytes a second")]


class Message(NodeTransport):
    """A two-sided MPI message: eager or by rendezvous between nodes, or through shared memory within one."""

    overhead_per_byte: Numeric = number("0.25 ns/B", "O: CPU time a byte, for the copies", O, "s/B", span=(0, 1e-9))
    size: Numeric = number("4 KiB", "Bytes in the message", m, "B", whole=True, at_most=2**40, span=(8, 2**24))
    within_node: bool = choice(False, "Whether both ranks are on one node")
    call_cost: Numeric = number(0, "What the language binding adds to a send, and to a receive", c, "s", span=(0, 2e-6))
    window: Numeric = number(
        64, "Messages sent at once, for the rates", W, whole=True, at_least=1, at_most=1e5, span=(1, 256)
    )
    zero_copy: bool = choice(True, "Whether the data of a handshake go by RDMA write, and so cost no O")
    buffers: Numeric = number(
        64,
        "Buffers that the program sends from, at random",
        N_buffers,
        whole=True,
        at_least=1,
        at_most=1e9,
        span=(1, 2**14),
    )
    registration_cache: Numeric = number(
        1024, "Buffers that stay registered", N_cache, whole=True, at_most=1e7, span=(0, 2**14)
    )
    registration_time: Numeric = number("10 us", "To register a buffer", R0, "s")
    registration_per_byte: Numeric = number("0.05 ns/B", "And for each of its bytes", R1, "s/B")
    cell_size: Numeric = number("64 KiB", "Bytes in a cell of shared memory", b_cell, "B", positive=True)
    cells: Numeric = number(64, "Cells that a rank has", K_cell, whole=True, at_least=1, at_most=1e6)
    copy_buffer_size: Numeric = number("32 KiB", "Bytes in a chunk of a large message", b, "B", whole=True, at_least=64)
    copy_buffers: Numeric = number(8, "Chunks in flight", K, whole=True, at_least=1, at_most=1e6)

    metrics = (
        Metric("time", "One way, on an idle network", T, "s", tolerance=0.05),
        Metric("bandwidth", "Bytes a second, over a window", B, "B/s", tolerance=0.05, higher_is_better=True),
        Metric("message_rate", "Messages a second, over a window", X, "op/s", tolerance=0.05, higher_is_better=True),
        Metric(
            "best_eager_limit",
            "The size past which a rendezvous is quicker; blank with regimes",
            S_best,
            "B",
            simulated=False,
        ),
    )
    assumptions = (
        *LOGGOPS,
        "The receive is posted in time, and the registration cache evicts the least recently used buffer.",
        "A language binding is a cost for each call. What it checks at compile time, as EMPI does, is out of scope.",
    )
    evidence = Evidence(
        "hardware",
        "Size regimes are fitted to ping-pong curves of Alps and Daint. The layer's mechanisms are our reading of "
        "MVAPICH2 1.7's source, which gives the cells and copy buffers; they are checked against our own simulation "
        "only, and the other defaults are round numbers.",
    )
    fitting = search.OF_MESSAGES
    usual_axis = "size"

    def givens(self) -> dict[sp.Symbol, Numeric]:
        given = by_size(super().givens(), self.regimes, self.size) | {Z: float(self.zero_copy)}
        # Measured regimes hold the library's protocols already, so there is none to choose.
        return given if self.regimes is None or self.within_node else given | {S_best: np.nan}

    def formulas(self) -> Iterable[Formula]:
        return [*(_within_a_node() if self.within_node else _between_nodes()), *_RATES]

    def tabulate(self) -> dict[str, pd.DataFrame]:
        """The costs between nodes, for `regimes=`. The eager limit and the handshake are not in them."""
        if self.array_shape:
            return {}
        starts = {0.0, *(() if self.regimes is None else self.regimes["min_size"]), np.floor(self.eager_limit) + 1}
        sizes = np.array(sorted(starts - {np.inf}))
        sheet = self.relaxed({"size": sizes, "within_node": False}).predict().sheet
        pinning = 2 * sheet[v] * sheet[H] * sheet[mu]
        costs = {
            name: sheet[symbol] + 0 * sizes for name, symbol in (BY_COLUMN | {"overhead_per_byte": O_used}).items()
        }
        costs["overhead"] += self.call_cost
        costs["latency"] += pinning * self.registration_time / (1 + 2 * self.handshake)  # a handshake pays it thrice
        costs["latency_per_byte"] += pinning * self.registration_per_byte
        return {"regimes": pd.DataFrame({"min_size": sizes, **costs})}

    def transport(self) -> dict[str, Any]:
        """The layer's own costs go into the regimes."""
        self._givens_at_a_point()
        replaced = {name: None for name in BY_COLUMN if name in self.parameters()}
        return super().transport() | replaced | self.tabulate()

    def plan(self, length: int | None) -> Plan:
        if self.within_node:  # a chunk is played in Python, at some fifty events' cost
            return Plan(1, 50 * self.window * (1 + self.size / self.copy_buffer_size), replications=1)
        random = self.buffers > self.registration_cache and self.handshake and self.size > self.eager_limit
        length = (length or 5000) if random else 1
        messages = max(length, self.window)
        return Plan(length, 100 * messages, 2000 * messages + 100 * self.registration_cache, 10 if random else 1)

    def play(self, run: Run) -> Mapping[str, float]:
        play = message_simulator.within_node if self.within_node else message_simulator.between_nodes
        rate = np.divide(self.window, play(self, self.window, run))
        return {"time": play(self, 1, run), "bandwidth": self.size * rate, "message_rate": rate}
