"""Customers arrive at random, wait their turn, are served and leave."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
import sympy as sp

from fabriclab.core.formulas import Formula, Solved
from fabriclab.core.model import Model
from fabriclab.core.parameters import Numeric, number
from fabriclab.core.queueing import erlang_b, geometric_mean_index, geometric_sum
from fabriclab.core.simulation import Plan, Run
from fabriclab.core.traits import Evidence, Fitting, Metric
from fabriclab.queueing import simulator, solvers

lam, S, cv, c, B = sp.symbols("lambda S c_v c B")
rho, v, b, E, P_wait, P_block, W, W_99, U, s, j = sp.symbols("rho v b E P_wait P_block W W_99 U s j")
UNLIMITED = sp.Eq(B, sp.oo)
PERCENT = sp.Rational(1, 100)
tail, transform, Q = sp.symbols("F W^* Q", cls=sp.Function)

LOAD = [
    Formula(rho, lam * S / c, "The load offered to each server"),
    Formula(v, (1 + cv**2) / 2, "Variable service stretches waits: 1 if exponential, 1/2 if constant"),
    Formula(b, B / v, "The buffer in units of that stretch"),
    Formula(E, erlang_b(c, c * rho), "Erlang's loss formula, the chance that all servers are busy if nobody waits"),
]
WAITING = [
    Formula(P_wait, sp.Min(1, rho), "An arrival finds the one server busy", where=UNLIMITED & sp.Eq(c, 1)),
    Formula(P_wait, sp.Min(1, E / (1 - sp.Min(1, rho) * (1 - E))), "Erlang's delay formula", where=UNLIMITED),
    Formula(P_wait, 1 / (1 + (1 / E - 1) / geometric_sum(rho, b)), "An admitted arrival finds all servers busy"),
    Formula(W, v * P_wait * S / (c * sp.Max(0, 1 - rho)), "The mean wait, infinite under overload", where=UNLIMITED),
    Formula(W, 0, "Nobody waits where there is no room to", where=sp.Eq(B, 0)),
    Formula(W, v * P_wait * S / c * (1 + geometric_mean_index(rho, b)), "The mean wait: for those ahead, and one more"),
]
TAIL = [
    Formula(
        W_99,
        S * sp.log(sp.Max(1, 100 * P_wait)) / (c * sp.Max(0, 1 - rho)),
        "With exponential service the wait has an exponential tail",
        where=UNLIMITED & sp.Eq(cv, 1),
    ),
    Formula(W_99, 0, "Fewer than one in a hundred wait at all", where=P_wait <= PERCENT),
    Formula(W_99, sp.oo, "Under overload the wait has no bound", where=UNLIMITED & (rho >= 1)),
    Solved(
        W_99,
        [
            sp.Eq(transform(s), (1 - rho) * s / (s - rho * (1 - sp.Function("S^*")(s)))),
            sp.Eq(P_wait / rho * tail(c * W_99 / S), PERCENT),
        ],
        "Pollaczek and Khinchine's transform of the wait, in service times, is inverted for its tail $F$",
        solvers.unlimited_percentile,
        [rho, cv, P_wait, S / c],
        where=UNLIMITED,
    ),
    Solved(
        W_99,
        [sp.Eq(P_wait * sp.Sum(rho**j * Q(j + 1, c * W_99 / (v * S)), (j, 0, b - 1)) / geometric_sum(rho, b), PERCENT)],
        "Behind $j$ others, the wait is Erlang distributed, with the tail $Q$",
        solvers.limited_percentile,
        [rho, b, P_wait, v * S / c],
    ),
]
THROUGHPUT = [
    Formula(P_block, 0, "Nobody is turned away", where=UNLIMITED),
    Formula(P_block, 1 / ((1 / E - 1) / rho**b + geometric_sum(1 / rho, b + 1)), "An arrival finds the buffer full"),
    Formula(U, sp.Min(1, rho), "The servers carry all the load that they can", where=UNLIMITED),
    Formula(U, sp.Min(1, rho * (1 - P_block)), "The servers carry the admitted load"),
]


def _guess(rows: pd.DataFrame) -> Mapping[str, Sequence[float]]:
    """Service times that put the busiest row anywhere from idle to overloaded."""
    saturating = (rows["servers"] / rows["arrival_rate"]).min()
    return {"service_time": saturating * np.array([0.01, 0.1, 0.3, 0.6, 0.8, 0.9, 0.97, 0.995, 1.5])}


class Queue(Model):
    """Random arrivals wait for identical servers: M/M/1, M/D/1, M/G/1, M/M/c and M/M/c/K."""

    arrival_rate: Numeric = number("800 k/s", "Mean rate of the Poisson arrivals", lam, "/s", positive=True)
    service_time: Numeric = number("1 us", "Mean time that a server spends on a customer", S, "s", positive=True)
    service_cv: Numeric = number(
        1, "Service time's standard deviation over its mean: 0 is constant, 1 exponential", cv, at_most=100, span=(0, 4)
    )
    servers: Numeric = number(1, "Servers that share the one queue", c, whole=True, at_least=1, at_most=1e9)
    buffer: Numeric = number(
        math.inf,
        "Places to wait, not counting the servers: K = servers + buffer",
        B,
        whole=True,
        at_most=1e12,
        infinite="unlimited",
        span=(0, 256),
    )

    metrics = (
        Metric("wait", "Mean time before service starts", W, "s", tolerance=0.02, negligible=S / 1e4, saturates=True),
        Metric("wait_p99", "99th percentile of the wait", W_99, "s", tolerance=0.03, negligible=S / 100),
        Metric("utilisation", "Share of the time that a server is busy", U, negligible=0.003, share=True),
        Metric("blocking", "Share of arrivals turned away", P_block, tolerance=0.02, negligible=1e-5, share=True),
    )
    assumptions = (
        "Arrivals are Poisson, and are served in order.",
        "Service times are independent and gamma distributed. With one server and no limit, the mean wait holds for "
        "any distribution.",
        "An arrival that finds the buffer full is lost, and the waits are those of the others.",
    )
    evidence = Evidence(
        "own simulation",
        "Exact for M/G/1, M/M/c, M/M/c/K and any queue with no buffer; otherwise a two-moment approximation.",
    )
    fitting = Fitting(
        free=["service_time"],
        needs=["arrival_rate"],
        guess=_guess,
        fixed_because={"service_cv": "waits tell it from the service time only if they span a wide range of loads"},
    )

    def formulas(self) -> Iterable[Formula]:
        return [*LOAD, *WAITING, *TAIL, *THROUGHPUT]

    def caveats(self) -> Iterable[tuple[Numeric, str]]:
        general, unlimited = self.service_cv != 1, np.isinf(self.buffer)
        yield general & unlimited & (self.servers > 1), "M/G/c has no exact form, so the waits are approximate"
        yield general & ~unlimited & (self.buffer > 0), "M/G/c/K has no exact form, so every metric is approximate"

    def plan(self, length: int | None) -> Plan:
        return simulator.plan(self._load, self.service_cv, self.servers, self.buffer, length)

    def play(self, run: Run) -> Mapping[str, float]:
        measured = simulator.play(run, self._load, self.service_cv, self.servers, self.buffer)
        return measured | {name: measured[name] * self.service_time for name in ("wait", "wait_p99")}

    @property
    def _load(self) -> float:
        """Arrivals in a mean service time."""
        return self.arrival_rate * self.service_time
