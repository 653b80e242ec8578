"""A queue, customer by customer. Time is in mean service times."""

import math

import numpy as np

from fabriclab.core.parameters import Array
from fabriclab.core.simulation import Plan, Run
from fabriclab.engine.histogram import Histogram
from fabriclab.queueing.inputs import Station


def _memory_span(station: Station) -> float:
    """Roughly for how many customers the queue remembers its state. It decides only how long the run is."""
    servers, buffer = station.servers, station.buffer
    server_load = station.load / servers
    variability = (1 + station.service_cv**2) / 2
    if server_load >= 1 and math.isinf(buffer):
        return servers
    to_fill = buffer / max(server_load - 1, 1e-9) if server_load > 1 else variability / max(1 - server_load, 1e-9) ** 2
    return (servers * variability + min(to_fill, buffer**2)) * max(server_load, 1)


def _warm_up(station: Station) -> int:
    return int(min(1000 + 40 * _memory_span(station), 1e30))


def plan(station: Station, length: int | None) -> Plan:
    warm_up = _warm_up(station)
    length = length or max(400_000, 50 * warm_up)
    return Plan(length, events=min(warm_up, length) + length, memory=8 * (station.servers + _places(station.buffer)))


def _places(buffer: float) -> int:
    return 0 if math.isinf(buffer) else int(buffer)


def play(station: Station, run: Run) -> dict[str, float]:
    from fabriclab.queueing.kernels import STATE, serve

    cv, servers, buffer = station.service_cv, station.servers, station.buffer
    state, free_at, starts = np.zeros(1, STATE), np.zeros(servers), np.zeros(_places(buffer))

    def arrive(count: int) -> tuple[Array, Array, Array]:
        gaps = run.rng.exponential(1 / station.load, count)
        services = run.rng.gamma(cv**-2, cv**2, count) if cv > 1e-6 else np.ones(count)
        return gaps, services, serve(state, free_at, starts, math.isinf(buffer), gaps, services)

    warm_up = _warm_up(station)
    if warm_up > run.length:
        run.caveats.append("the run is too short for the queue to settle; raise its length")
    for count in run.chunks(min(warm_up, run.length)):
        arrive(count)

    histogram = Histogram()
    elapsed = work = waited = served = 0.0
    for count in run.chunks(run.length):
        gaps, services, waits = arrive(count)
        admitted = waits >= 0
        histogram.add(waits := waits[admitted])
        elapsed += gaps.sum()
        work += services[admitted].sum()
        waited += waits.sum()
        served += len(waits)

    if math.isinf(buffer) and work >= elapsed * servers:
        return {"wait": math.inf, "wait_p99": math.inf, "utilisation": 1.0, "blocking": 0.0}
    if math.isfinite(buffer) and run.length - served < 10:
        run.caveats.append("too few arrivals were turned away to measure blocking well; raise the run's length")
    return {
        "wait": waited / max(served, 1),
        "wait_p99": histogram.quantile(0.99),
        "utilisation": min(work / (elapsed * servers), 1.0),
        "blocking": 1 - served / run.length,
    }
