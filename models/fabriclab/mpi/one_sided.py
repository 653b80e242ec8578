"""An epoch of puts, gets or accumulates, by RDMA or over two-sided messages, at a target that may be busy."""

from collections.abc import Iterable, Mapping
from functools import cache

import numpy as np
import sympy as sp
from scipy.special import gammainc, gammaincc

from fabriclab.core.formulas import Formula, special
from fabriclab.core.parameters import Numeric, choice, number
from fabriclab.core.simulation import Plan, Run
from fabriclab.core.traits import Evidence, Fitting, Metric
from fabriclab.mpi.formulas.collectives import P, ceil_log2
from fabriclab.mpi.formulas.costs import G, H, L, a, by_size, g, m, n, o, parts, r, s, v, w, x
from fabriclab.mpi.simulator import one_sided
from fabriclab.mpi.transport import LOGGOPS, Transport

k, tau, cv, t_int, B_acc, L0, o0, g0, h0 = sp.symbols("k tau c_v t_int B_acc L_0 o_0 g_0 h_0")
A1, A2, delta, T_ops, T_sync, C, C_target, T, V = sp.symbols("A_1 A_2 delta T_ops T_sync C C_target T V")


@special("Polls")
def polls(periods: Numeric, variation: Numeric) -> Numeric:
    """The mean number of polls within so many mean periods of one: the renewal function of a gamma distribution."""
    shape = 1 / np.maximum(variation, 1e-4) ** 2
    periods, shape = np.broadcast_arrays(periods, shape)
    # Counts far below the mean are certain, and those far above it never happen.
    skipped = np.maximum(np.floor(periods) - 100, 0)
    counts = skipped[..., None] + np.arange(1, 301)
    exact = skipped + gammainc(counts * shape[..., None], (periods * shape)[..., None]).sum(axis=-1)
    return np.where(periods > 30 * shape, periods + (1 / shape - 1) / 2, exact)


@special("Beyond")
def beyond(periods: Numeric, variation: Numeric) -> Numeric:
    """The share of the mean wait for a poll that lies beyond so many mean periods."""
    shape = 1 / np.maximum(variation, 1e-4) ** 2
    chance, mean, square = (gammaincc(shape + power, periods * shape) for power in range(3))
    return square + (periods**2 * chance - 2 * periods * mean) / (1 + 1 / shape)


@cache
def _formulas(operation: str, synchronisation: str, native: bool, target: str) -> list[Formula]:
    by_nic, asks_twice = native and operation != "accumulate", int(synchronisation == "lock" and not native)
    asks = 0 if operation == "get" else v * H
    wait = A2 if asks_twice else A1
    formulas = [each for each in parts() if each.symbol != a]
    formulas.append(Formula(h0, L0 + 2 * o0, "A message without data"))
    if target == "polling":
        first = o0 + L0 if operation == "get" else sp.Piecewise((o0 + L0, asks > 0), (w, True))
        formulas += [
            Formula(A1, tau * (1 + cv**2) / 2, r"A request waits $E[\tau^2] / 2 E[\tau]$ for the target's next poll"),
            Formula(delta, L0 + o0 + first, "The first operation comes this long after the poll that granted the lock"),
            Formula(A2, tau * (1 + polls(delta / tau, cv)) - delta, "It waits for the next poll after that"),
        ]
    else:
        cost, why = (
            (t_int, "A request interrupts the target") if target == "interrupts" else (0, "The target is listening")
        )
        formulas += [Formula(A1, cost, why), Formula(A2, cost, "So it is with the next")]
    heard = (t_int if target == "interrupts" else 0) * (1 + asks_twice) + 2 * o0 * asks_twice

    if by_nic:
        transfer = Formula(
            T_ops, 2 * (o + L) + n * G + (k - 1) * sp.Max(o, x), "The NICs move the data, and confirm it"
        )
        origin, served = (k + 1) * o, heard if asks_twice else 0
    elif operation == "get":
        requests = (k - 1) * sp.Max(o0, g0) + o0
        at_once = h0 + w + (k - 1) * sp.Max(o0 + s, x, r, g0)
        hidden = sp.Max(0, requests + (k - 1) * sp.Max(r, x) - at_once)  # the origin is still sending requests
        replies = (
            at_once + hidden + (wait * beyond(hidden / tau, cv) if target == "polling" else sp.Max(0, wait - hidden))
        )
        transfer = Formula(T_ops, replies + r, "The target's CPU answers each request with a message")
        origin, served = k * (o0 + r), heard + k * (o0 + s)
    else:
        each = r + (m / B_acc if operation == "accumulate" else 0)
        total = 2 * asks * h0 + w + wait + (k - 1) * sp.Max(each, x) + each + h0
        transfer = Formula(T_ops, total, "The target's CPU takes in each operation, and confirms the last")
        origin, served = k * s + (1 + 2 * asks) * o0, heard + k * each + (1 + 2 * asks) * o0

    barrier = h0 + (ceil_log2(P) - 1) * sp.Max(h0, g0)
    opening = {
        "fence": (2 * barrier, "A barrier of all ranks opens the epoch, and another closes it"),
        "pscw": (2 * h0, "The target posts, and the origin says when it is complete"),
        "lock": (2 * L0 + 3 * o0, "The NIC's atomics take the lock, and drop it")
        if native
        else (2 * h0 + A1, "The target grants the lock; the last operation gives it back"),
    }
    return [
        *formulas,
        transfer,
        Formula(T_sync, *opening[synchronisation]),
        Formula(T, T_sync + T_ops, "The epoch"),
        Formula(C, origin, "What the operations take of the origin's CPU"),
        Formula(V, sp.Max(0, 1 - C / T_ops), "The rest is free for computing"),
        Formula(C_target, sp.sympify(served), "What the origin takes of the target's CPU"),
    ]


class OneSided(Transport):
    """An epoch of one-sided operations, by RDMA or over messages, at a target that listens, polls or is interrupted."""

    operation: str = choice(
        "put", "What is done; an accumulate always needs the target's CPU", ("put", "get", "accumulate")
    )
    synchronisation: str = choice("lock", "pscw is post, start, complete and wait", ("fence", "pscw", "lock"))
    implementation: str = choice("emulated", "Over two-sided messages, or by RDMA", ("emulated", "native"))
    target: str = choice("polling", "How the target hears of a request", ("listening", "polling", "interrupts"))
    size: Numeric = number("1 KiB", "Bytes in an operation", m, "B", whole=True, at_most=2**40, span=(8, 2**24))
    operations: Numeric = number(1, "Operations in the epoch", k, whole=True, at_least=1, at_most=1e6, span=(1, 1024))
    ranks: Numeric = number(
        64, "Ranks that take part in a fence", P, whole=True, at_least=2, at_most=2**30, span=(2, 4096)
    )
    poll_interval: Numeric = number(
        "50 us", "Mean time that the target computes between polls", tau, "s", positive=True
    )
    poll_cv: Numeric = number(0.5, "Its standard deviation over its mean", cv, at_most=3, span=(0, 2))
    interrupt_cost: Numeric = number("5 us", "Time to take an interrupt", t_int, "s")
    accumulate_rate: Numeric = number("5 GB/s", "Bytes that the target adds up a second", B_acc, "B/s", positive=True)

    metrics = (
        Metric("time", "The epoch, with its synchronisation", T, "s", tolerance=0.05),
        Metric(
            "overlap",
            "Share of the operations' time that the origin can compute",
            V,
            negligible=0.02,
            share=True,
            higher_is_better=True,
        ),
        Metric(
            "target_time", "CPU time that the lock and operations take from the target", C_target, "s", tolerance=0.05
        ),
    )
    assumptions = (
        *LOGGOPS,
        "One origin addresses one target, and nobody else wants the lock.",
        "The target makes its own calls of fence, post and wait in time. Between them it computes.",
        "Once it has heard of an epoch's operations, the target serves them all before it computes again.",
        "The times between polls are independent, and gamma distributed.",
    )
    evidence = Evidence(
        "own simulation",
        "Polling against interrupts is our reading of ARMCI on Blue Gene/L. No cost of an interrupt there was found, "
        "so the defaults are round numbers.",
    )
    fitting = Fitting(free=["latency", "gap_per_byte"], needs=["size"])
    usual_axis = "size"

    def givens(self) -> dict[sp.Symbol, Numeric]:
        empty = by_size(super().givens(), self.regimes, 0)
        return by_size(super().givens(), self.regimes, self.size) | {L0: empty[L], o0: empty[o], g0: empty[g]}

    def formulas(self) -> Iterable[Formula]:
        return _formulas(self.operation, self.synchronisation, self.implementation == "native", self.target)

    def plan(self, length: int | None) -> Plan:
        epochs = (length or 20_000) if self.target == "polling" else 1
        fence = 2 * self.ranks * np.log2(self.ranks) * (self.synchronisation == "fence")
        events = self.operations * (epochs + 500) + 2 * fence
        return Plan(
            epochs, events, epochs * (200 + 16 * self.operations) + 40 * fence, 10 if self.target == "polling" else 1
        )

    def play(self, run: Run) -> Mapping[str, float]:
        return one_sided.Epochs(self, run).measured()
