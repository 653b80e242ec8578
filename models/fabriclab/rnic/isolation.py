"""Tenants share a NIC's transmit pipeline, and its scheduler decides what each one's habits cost the others."""

import math
from collections.abc import Iterable, Mapping
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
import sympy as sp

from fabriclab.core.errors import FabriclabError
from fabriclab.core.formulas import Formula, Solved
from fabriclab.core.model import Model
from fabriclab.core.parameters import Array, Numeric, choice, number, table
from fabriclab.core.simulation import Plan, Run
from fabriclab.core.traits import Evidence, Fitting, Metric
from fabriclab.rnic.inputs.tenants import Workload, load_tenants
from fabriclab.rnic.simulator import isolation
from fabriclab.rnic.solvers import tenant_latency, tenant_shares

n1, s1, r1, w1, n2, s2, r2, w2 = sp.symbols("n_1 s_1 r_1 w_1 n_2 s_2 r_2 w_2")
C, X0, U, H, L0, c1, f1, X, B, B2, J, T50, T99, L50, L99 = sp.symbols(
    "C X_0 U H L_0 c_1 f_1 X B B_other J T_50 T_99 L_50 L_99"
)
_COUNT: dict[str, Any] = {"whole": True, "at_most": 1e9, "span": (1, 64)}
_SIZE: dict[str, Any] = {"at_least": 1, "at_most": 2**40, "span": (16, 2**22)}
_RATE: dict[str, Any] = {"positive": True, "infinite": "backlogged", "span": (1e3, 1e8)}


class RnicIsolation(Model):
    """What a tenant of an RDMA NIC gets beside others, under packet round-robin or Palos's weighted chunks."""

    scheduler: str = choice("round_robin", "A packet a turn, or a chunk by weight", ["round_robin", "palos"])
    connections: Numeric = number(16, "The tenant's connections", n1, at_least=1, **_COUNT)
    message_size: Numeric = number("64 B", "Its messages' size", s1, "B", **_SIZE)
    offered_rate: Numeric = number(math.inf, "Its messages a second, over all its connections", r1, "op/s", **_RATE)
    weight: Numeric = number(1, "Its weight under palos; 0 takes only what is left idle", w1, span=(0, 10))
    latency_class: bool = choice(False, "Whether it has strict priority under palos")
    other_connections: Numeric = number(1, "The other tenant's connections", n2, **_COUNT)
    other_message_size: Numeric = number("2 MiB", "Its messages' size", s2, "B", **_SIZE)
    other_offered_rate: Numeric = number(math.inf, "Its messages a second", r2, "op/s", **_RATE)
    other_weight: Numeric = number(1, "Its weight under palos", w2, span=(0, 10))
    tenants: Any = table(None, "Any tenants, in place of those two; the metrics are the first row's", load_tenants)
    link_rate: Numeric = number("100 Gb/s", "The link's rate", C, "B/s", positive=True)
    peak_rate: Numeric = number("65 Mop/s", "The most packets a second", X0, "op/s", positive=True)
    mtu: Numeric = number("4 KiB", "The most payload in a packet", U, "B", at_least=1, span=(256, 8192))
    header_size: Numeric = number("60 B", "What a packet adds on the wire", H, "B")
    base_latency: Numeric = number(0, "Latency outside the scheduler: host, wire and peer", L0, "s", span=(0, 5e-6))

    metrics = (
        Metric("message_rate", "The tenant's messages a second", X, "op/s", tolerance=0.05, higher_is_better=True),
        Metric("bandwidth", "Its payload a second", B, "B/s", tolerance=0.05, higher_is_better=True),
        Metric(
            "share",
            "Its share of the NIC's time, which is its rate over its peak alone",
            f1,
            tolerance=0.05,
            share=True,
            higher_is_better=True,
        ),
        Metric("median_latency", "Its median latency", L50, "s", tolerance=0.2, saturates=True),
        Metric("tail_latency", "Its 99th percentile", L99, "s", tolerance=0.2, saturates=True),
        Metric("other_bandwidth", "The others' payload a second", B2, "B/s", tolerance=0.05, higher_is_better=True),
        Metric(
            "fairness",
            "Jain's index of share over weight, among tenants that want more",
            J,
            tolerance=0.05,
            share=True,
            higher_is_better=True,
        ),
    )
    assumptions = (
        "A packet takes its time on the wire or 1 / peak_rate, whichever is longer. Nothing misses in a cache.",
        "Connections with something to send take turns, and one that wakes goes last. Round-robin sends a packet a "
        "turn, and knows no weights or classes.",
        "Under palos a round is a full packet for each connection. Tenants divide it by weight, and a tenant's active "
        "connections divide its part. We count a chunk in the NIC's time, since bytes would favour small messages.",
        "The latency class goes first, after the packet on the wire, and a weight of 0 last, a packet a turn.",
        "An offered rate is a Poisson stream, spread evenly over the connections; its latency runs from a message's "
        "arrival. A backlogged connection's runs from the end of the message before.",
    )
    evidence = Evidence(
        "hardware",
        "Round-robin is checked against the Palos paper's measurements of a ConnectX-5, which the defaults describe. "
        "The palos scheduler is checked against our own simulation.",
    )
    fitting = Fitting(free=["peak_rate"])
    usual_axis = "other_connections"

    def check(self) -> None:
        if self.tenants is not None:
            all_zero = not self.tenants["weight"].any()
        else:
            all_zero = bool(np.any(self.weight + self.other_weight * self.other_connections == 0))
        if all_zero:
            raise FabriclabError("the weights are all zero, so they divide nothing; give a tenant a weight above 0")

    def givens(self) -> dict[sp.Symbol, Numeric]:
        return super().givens() | ({} if self.tenants is None else {s1: self.tenants["message_size"].iloc[0]})

    def formulas(self) -> Iterable[Formula]:
        numbers = {name: kind.symbol for name, kind in self.parameters().items() if hasattr(kind, "symbol")}

        def solve(symbol: sp.Symbol, *values: Numeric) -> Numeric:
            def at_a_point(*point: float) -> float:
                return self.relaxed(dict(zip(numbers, point, strict=True)))._solve(symbol)

            return np.vectorize(at_a_point, otypes=[float])(*values)

        for symbol, equations, meaning in _statements(self.scheduler):
            if isinstance(equations, list):
                yield Solved(symbol, equations, meaning, partial(solve, symbol), list(numbers.values()))
            else:
                yield Formula(symbol, equations, meaning)

    def caveats(self) -> Iterable[tuple[Numeric, str]]:
        found = [set(point._caveats()) for point in self.points()]
        for text in sorted(set().union(*found)):
            yield np.reshape([text in each for each in found], self.array_shape), text

    def tabulate(self) -> dict[str, pd.DataFrame]:
        if self.array_shape:
            return {}
        shares = tenant_shares.shares(work := self._workload())
        return {"tenants": self._table(shares, *tenant_latency.quantiles(work, shares, len(shares)))}

    def plan(self, length: int | None) -> Plan:
        return isolation.plan(self._workload(), length)

    def play(self, run: Run) -> Mapping[str, float]:
        shares, medians, tails = isolation.play(work := self._workload(), run)
        found = run.tables["tenants"] = self._table(shares, medians, tails)
        fairness = work.fairness(shares, np.isinf(work.offered_rate) | np.isinf(tails))
        return {**found.iloc[0], "other_bandwidth": found["bandwidth"][1:].sum(), "fairness": fairness}

    def _rows(self) -> Any:
        if self.tenants is not None:
            return self.tenants
        names, count = ("connections", "message_size", "offered_rate", "weight"), 1 + (self.other_connections > 0)
        rows = {name: [getattr(self, name), getattr(self, f"other_{name}")] for name in names}
        rows |= {"tenant": ["tenant", "other"], "connection_weight": [1, 1], "latency_class": [self.latency_class, 0]}
        return {name: np.array(cells[:count]) for name, cells in rows.items()}

    def _workload(self) -> Workload:
        chunked = self.scheduler == "palos"
        return Workload.of(self._rows(), chunked, self.link_rate, self.peak_rate, self.mtu, self.header_size)

    def _solve(self, symbol: sp.Symbol) -> float:
        shares = tenant_shares.shares(work := self._workload())
        if symbol in (T50, T99):
            return tenant_latency.quantiles(work, shares, 1)[int(symbol == T99), 0]
        if symbol == B2:
            return np.sum(np.asarray(shares / work.message_time * self._rows()["message_size"])[1:])
        return shares[0] if symbol == f1 else work.fairness(shares, work.wanting(shares))

    def _caveats(self) -> Iterable[str]:
        work = self._workload()
        yield from tenant_latency.doubts(work, tenant_shares.shares(work), 1)
        if self.scheduler == "round_robin" and np.any(self._rows()["latency_class"]):
            yield "round_robin has no latency class; choose scheduler=palos"

    def _table(self, shares: Array, medians: Array, tails: Array) -> pd.DataFrame:
        rows, rates = pd.DataFrame(self._rows()), shares / self._workload().message_time
        return rows[["tenant", "connections", "message_size"]].assign(
            share=shares,
            message_rate=rates,
            bandwidth=rates * rows["message_size"],
            median_latency=medians + self.base_latency,
            tail_latency=tails + self.base_latency,
        )


@cache
def _statements(scheduler: str) -> list[tuple[sp.Symbol, Any, str]]:
    """Each symbol with its expression, or with a list of the equations that give it, and their meaning."""
    i, tenants, level, turns, gap, queued, elapsed = sp.symbols("i I lambda k Gap Queued Elapsed")
    f, r, c, n, s, w, packets = map(sp.IndexedBase, ("f", "r", "c", "n", "s", "w", "p"))
    full = sp.ceiling(s1 / U) - 1
    cost = full * sp.Max(1 / X0, (U + H) / C) + sp.Max(1 / X0, (s1 - full * U + H) / C)
    if scheduler == "palos":
        claim, how = w[i], "in proportion to its weight, after the latency class; its connections divide that likewise"
    else:
        claim, how = n[i] * c[i] / packets[i], "in proportion to its connections and to the time of one of its packets"
    filling = [sp.Eq(f[i], sp.Min(r[i] * c[i], level * claim)), sp.Le(sp.Sum(f[i], (i, 1, tenants)), 1)]
    quantile, latency = sp.Function("Quantile"), c1 + turns * gap - elapsed + queued
    jain = sp.Sum(f[i] / w[i], (i, 1, tenants)) ** 2 / (tenants * sp.Sum((f[i] / w[i]) ** 2, (i, 1, tenants)))
    return [
        (c1, cost, "A message's time: its full packets, and its last"),
        (f1, filling, rf"A tenant gets what it asks for, or else time {how}; $\lambda$ is as large as can be"),
        (X, f1 / c1, "Its share, in messages"),
        (B, X * s1, "And in bytes"),
        (B2, [sp.Eq(B2, sp.Sum(f[i] * s[i] / c[i], (i, 2, tenants)))], "The same for the others"),
        (
            T50,
            [sp.Eq(T50, quantile(0.5, latency))],
            "A message waits out the others' turns before each of its $k$ own, less the elapsed part of the turn that "
            "it found under way. Its connection's earlier messages queue as in M/D/1",
        ),
        (T99, [sp.Eq(T99, quantile(0.99, latency))], "The tail of the same sum"),
        (L50, T50 + L0, "The rest of the way is fixed"),
        (L99, T99 + L0, "Likewise"),
        (J, [sp.Eq(J, jain)], "Jain's index, over the tenants that want more"),
    ]
