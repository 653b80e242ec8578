"""The pipeline that waits on real caches' misses."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from fabriclab.core.simulation import Plan, Run
from fabriclab.rnic.cache import ConnectionCache
from fabriclab.rnic.inputs.trace import Trace
from fabriclab.rnic.simulator import cache as simulator

if TYPE_CHECKING:
    from fabriclab.rnic.rnic import Rnic

# The caches that a message touches after that of connections, each with its penalty.
Further = Sequence[tuple[ConnectionCache, float]]


def plan(nic: "Rnic", length: int | None, further: Further) -> Plan:
    plan = simulator.plan(nic, length)
    for cache, _ in further:
        its = simulator.plan(cache, plan.length)
        runs = max(plan.replications, 10)
        plan = Plan(plan.length, plan.events + its.events, plan.memory + its.memory, runs)
    places = len(simulator.classes(nic)[0]) * (nic.reorder_window or nic.slots)
    return plan._replace(memory=plan.memory + 16 * places + 8 * nic.connections * bool(nic.reorder_window))


def play_plain(nic: "Rnic", run: Run) -> dict[str, float]:
    from fabriclab.rnic.kernels.cache import PIPELINE, serve

    state, slots_free_at = np.zeros(1, PIPELINE), np.zeros(nic.slots)
    missed, latencies = 0, 0.0
    for _, chunk in simulator.lookups(nic, run):
        missed += int(np.count_nonzero(chunk))
        latencies += serve(state, slots_free_at, chunk, nic.miss_penalty * nic.peak_rate)
    rate = nic.peak_rate * run.length / state["now"][0]
    return simulator.ratios(missed, run) | {
        "message_rate": rate,
        "latency": latencies / run.length / nic.peak_rate + nic.base_latency,
        "priority_message_rate": rate,
    }


def play_design(nic: "Rnic", run: Run, further: Further) -> dict[str, float]:
    """Each class has a clock of its own, on which the other classes' turns pass without a stall."""
    from fabriclab.rnic.kernels.designs import CLOCKS, serve_in_window
    from fabriclab.rnic.kernels.heap import DUE

    tally = simulator.Tally(nic)
    clocks = np.zeros((len(tally.sizes), 1), CLOCKS)
    waiting = np.zeros((len(tally.sizes), (nic.reorder_window or nic.slots) + 1), DUE)
    connections = nic.connections if nic.trace is None else len(Trace.of(nic.trace).ids)
    done_at = np.zeros(connections if nic.reorder_window else 0)
    one_queue = nic.reorder_window and nic.scheduler == "in_order"
    others = [(simulator.lookups(cache, run), penalty) for cache, penalty in further]
    for requests, missed in simulator.lookups(nic, run):
        delays = (missed * nic.miss_penalty + sum(next(each)[1] * penalty for each, penalty in others)) * nic.peak_rate
        ranks = tally.add(requests, missed)
        for rank in np.flatnonzero(tally.shares):
            queues = np.where(ranks == rank, 0 if one_queue else requests.astype(np.int64), -1)
            fetch_time = nic.context_size / (tally.shares[rank] * nic.pcie_bandwidth) * nic.peak_rate
            serve_in_window(clocks[rank], waiting[rank], done_at, queues, delays, missed, fetch_time)
    rates = nic.peak_rate * tally.messages / np.maximum(clocks["now"][:, 0], 1)
    latencies = clocks["latencies"][:, 0] / nic.peak_rate
    each = latencies / np.where(tally.messages, tally.messages, math.nan) + nic.base_latency
    return tally.results(run, message_rate=rates, latency=each) | {
        "message_rate": rates.sum(),
        "latency": latencies.sum() / run.length + nic.base_latency,
        "priority_message_rate": rates[0],
    }
