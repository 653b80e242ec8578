"""A two-sided message through a layer like Nemesis in MVAPICH2: shared memory within a node, InfiniBand between."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import sympy as sp

from fabriclab.core.fields import choice, number
from fabriclab.core.formulas import Formula
from fabriclab.core.parameters import Numeric
from fabriclab.core.simulation import Plan, Run
from fabriclab.core.traits import Evidence, Metric
from fabriclab.mpi.calibration import search
from fabriclab.mpi.formulas import message as f
from fabriclab.mpi.formulas.costs import BY_COLUMN, H, O, a, by_size, m, r, v, w
from fabriclab.mpi.formulas.message import T_W, B, R, T, W, X
from fabriclab.mpi.inputs.message import Registration, Send, SharedMemory
from fabriclab.mpi.simulator import message as simulator
from fabriclab.mpi.transport import LOGGOPS, NodeTransport

_ONE_MESSAGE = Formula(T, 2 * R + a + w + r, "One message")
_RATES = [Formula(X, W / T_W, "Messages a second"), Formula(B, m * X, "Bytes a second")]


class Message(NodeTransport):
    """A two-sided MPI message: eager or by rendezvous between nodes, or through shared memory within one."""

    overhead_per_byte: Numeric = number("0.25 ns/B", "O: CPU time to copy a byte", O, "s/B", span=(0, 1e-9))
    size: Numeric = number("4 KiB", "Bytes in the message", m, "B", whole=True, at_most=2**40, span=(8, 2**24))
    within_node: bool = choice(False, "Whether both ranks are on one node")
    call_cost: Numeric = number(
        0, "What the language binding adds to a send, and to a receive", f.c, "s", span=(0, 2e-6)
    )
    window: Numeric = number(
        64,
        "Messages sent at once when bandwidth and message_rate are measured",
        W,
        whole=True,
        at_least=1,
        at_most=1e5,
        span=(1, 256),
    )
    zero_copy: bool = choice(
        True, "Whether the data after a handshake go by RDMA write, so that the CPU copies nothing"
    )
    buffers: Numeric = number(
        64,
        "Buffers that the program sends from, at random",
        f.N_buffers,
        whole=True,
        at_least=1,
        at_most=1e9,
        span=(1, 2**14),
    )
    registration_cache: Numeric = number(
        1024, "Buffers that stay registered", f.N_cache, whole=True, at_most=1e7, span=(0, 2**14)
    )
    registration_time: Numeric = number("10 us", "Time to register a buffer with the NIC", f.R0, "s")
    registration_per_byte: Numeric = number("0.05 ns/B", "What each byte of the buffer adds to that time", f.R1, "s/B")
    cell_size: Numeric = number("64 KiB", "Bytes in a cell of shared memory", f.b_cell, "B", positive=True)
    cells: Numeric = number(
        64, "Cells of shared memory that a rank has for small messages", f.K_cell, whole=True, at_least=1, at_most=1e6
    )
    copy_buffer_size: Numeric = number(
        "32 KiB", "Bytes in a chunk of a large message", f.b, "B", whole=True, at_least=64
    )
    copy_buffers: Numeric = number(
        8, "Chunks of a large message that shared memory holds at once", f.K, whole=True, at_least=1, at_most=1e6
    )

    metrics = (
        Metric("time", "One message's time, one way, on an idle network", T, "s", tolerance=0.05),
        Metric("bandwidth", "Bytes a second, over a window", B, "B/s", tolerance=0.05, higher_is_better=True),
        Metric("message_rate", "Messages a second, over a window", X, "op/s", tolerance=0.05, higher_is_better=True),
        Metric(
            "best_eager_limit",
            "The size past which a rendezvous is quicker; blank with regimes",
            f.S_best,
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
        given = by_size(super().givens(), self.regimes, self.size) | {f.Z: float(self.zero_copy)}
        # Measured regimes hold the library's protocols already, so there is none to choose.
        return given if self.regimes is None or self.within_node else given | {f.S_best: np.nan}

    def formulas(self) -> Iterable[Formula]:
        if self.within_node:
            return [*f.within_a_node(), *_RATES]
        return [*f.costs_between_nodes(), _ONE_MESSAGE, *f.window_and_eager_limit(), *_RATES]

    def tabulate(self) -> dict[str, pd.DataFrame]:
        """The costs between nodes, for `regimes=`. The eager limit and the handshake are not in them."""
        if self.array_shape:
            return {}
        starts = {0.0, *(() if self.regimes is None else self.regimes["min_size"]), np.floor(self.eager_limit) + 1}
        sizes = np.array(sorted(starts - {np.inf}))
        sheet = self.relaxed({"size": sizes, "within_node": False}).predict().sheet
        pinning = 2 * sheet[v] * sheet[H] * sheet[f.mu]
        costs = {
            name: sheet[symbol] + 0 * sizes for name, symbol in (BY_COLUMN | {"overhead_per_byte": f.O_used}).items()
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
        window = int(self.window)
        if self.within_node:
            chunks = 1 + float(self.size / self.copy_buffer_size)
            return Plan(1, simulator.EVENTS_A_CHUNK * window * chunks, replications=1)
        random = self.buffers > self.registration_cache and self.handshake and self.size > self.eager_limit
        length = (length or 5000) if random else 1
        messages = max(length, window)
        return Plan(length, 100 * messages, 2000 * messages + 100 * int(self.registration_cache), 10 if random else 1)

    def play(self, run: Run) -> Mapping[str, float]:
        rate = float(np.divide(self.window, self._played(int(self.window), run)))
        return {"time": self._played(1, run), "bandwidth": float(self.size) * rate, "message_rate": rate}

    def _played(self, count: int, run: Run) -> float:
        """The simulated time until the last of so many messages is in."""
        send = Send(int(self.size), count, float(self.call_cost), float(self.eager_limit), self.handshake)
        if self.within_node:
            memory = SharedMemory(
                latency=float(self.local_latency),
                overhead=float(self.local_overhead),
                copy_rate=float(self.copy_rate),
                cell_size=float(self.cell_size),
                cells=int(self.cells),
                chunk_size=int(self.copy_buffer_size),
                chunks_in_flight=int(self.copy_buffers),
            )
            return simulator.within_node(send, memory, run)
        registration = Registration(
            buffers=int(self.buffers),
            cached=int(self.registration_cache),
            time=float(self.registration_time),
            time_per_byte=float(self.registration_per_byte),
            zero_copy=self.zero_copy,
        )
        return simulator.between_nodes(send, self.wires(), registration, run)
