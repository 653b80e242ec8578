"""An epoch of puts, gets or accumulates, by RDMA or over two-sided messages, at a target that may be busy."""

from collections.abc import Iterable, Mapping
from typing import get_args

import numpy as np
import sympy as sp

from fabriclab.core.fields import choice, number
from fabriclab.core.formulas import Formula
from fabriclab.core.parameters import Numeric
from fabriclab.core.simulation import Plan, Run
from fabriclab.core.traits import Evidence, Fitting, Metric
from fabriclab.mpi.formulas.collectives import P
from fabriclab.mpi.formulas.costs import L, by_size, g, m, o
from fabriclab.mpi.formulas.one_sided import L0, B_acc, C_target, T, V, cv, g0, k, o0, of_an_epoch, t_int, tau
from fabriclab.mpi.inputs.one_sided import Attention, Epoch, Implementation, Operation, Synchronisation, Target
from fabriclab.mpi.simulator.one_sided import Epochs
from fabriclab.mpi.transport import LOGGOPS, Transport


class OneSided(Transport):
    """An epoch of one-sided operations, by RDMA or over messages, at a target that listens, polls or is interrupted."""

    operation: Operation = choice(
        "put", "What is done; an accumulate always needs the target's CPU", get_args(Operation)
    )
    synchronisation: Synchronisation = choice(
        "lock", "How the epoch opens and closes; pscw is post, start, complete and wait", get_args(Synchronisation)
    )
    implementation: Implementation = choice(
        "emulated", "emulated runs over two-sided messages, and native uses RDMA", get_args(Implementation)
    )
    target: Attention = choice("polling", "How the target hears of a request", get_args(Attention))
    size: Numeric = number("1 KiB", "Bytes in an operation", m, "B", whole=True, at_most=2**40, span=(8, 2**24))
    operations: Numeric = number(1, "Operations in the epoch", k, whole=True, at_least=1, at_most=1e6, span=(1, 1024))
    ranks: Numeric = number(
        64, "Ranks that take part in a fence", P, whole=True, at_least=2, at_most=2**30, span=(2, 4096)
    )
    poll_interval: Numeric = number(
        "50 us", "Mean time that the target computes between polls", tau, "s", positive=True
    )
    poll_cv: Numeric = number(
        0.5, "Standard deviation of poll_interval, divided by its mean", cv, at_most=3, span=(0, 2)
    )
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
        return of_an_epoch(self.operation, self.synchronisation, self.implementation == "native", self.target)

    def plan(self, length: int | None) -> Plan:
        epochs = (length or 20_000) if self.target == "polling" else 1
        ranks, operations = int(self.ranks), int(self.operations)
        fence = 2 * ranks * np.log2(ranks) * (self.synchronisation == "fence")
        events = operations * (epochs + 500) + 2 * fence
        return Plan(
            epochs, events, epochs * (200 + 16 * operations) + 40 * fence, 10 if self.target == "polling" else 1
        )

    def play(self, run: Run) -> Mapping[str, float]:
        epoch = Epoch(
            operation=self.operation,
            synchronisation=self.synchronisation,
            implementation=self.implementation,
            size=int(self.size),
            operations=int(self.operations),
            ranks=int(self.ranks),
        )
        target = Target(
            attention=self.target,
            poll_interval=float(self.poll_interval),
            poll_cv=float(self.poll_cv),
            interrupt_cost=float(self.interrupt_cost),
            accumulate_rate=float(self.accumulate_rate),
        )
        return Epochs(epoch, target, self.wires(), run).measured()
