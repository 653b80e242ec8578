"""A job on a network, played as flows that share the links max-min fairly."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from fabriclab.core.parameters import Array
from fabriclab.core.simulation import Plan, Run
from fabriclab.engine import flows
from fabriclab.engine.collectives import our_name
from fabriclab.engine.flows import Paths
from fabriclab.engine.runner import Wires
from fabriclab.engine.schedule import Step
from fabriclab.topology.inputs.days import days_table, slowdown_metrics
from fabriclab.topology.inputs.other_jobs import Day, after_a_quiet_day, background_load
from fabriclab.topology.inputs.traffic import Demand
from fabriclab.topology.inputs.wiring import Network, Wiring
from fabriclab.topology.inputs.workload import Schedule, Workload

# For the estimate of a run's work and memory.
_SAMPLED_ROUTES = 16
_EVENTS_A_LINK = 10  # for each link that a message crosses
_MOST_RESHARINGS = 1000  # times that the other jobs' flows get new rates
_BYTES_A_ROUTE_LINK = 40
_BYTES_A_FLOW = 300
_BYTES_A_LINK = 100  # for each link of the machine, and again for each link that a running flow crosses


class PlacedRanks:
    """Rank r is on `nodes[r]`. A schedule's sizes count `unit` bytes each. `carried` sums each link's bytes."""

    def __init__(self, wiring: Wiring, nodes: Array, per_hop: float, day: Day | None, unit: float = 1) -> None:
        self.wiring, self.nodes, self.per_hop, self.day, self.unit = wiring, nodes, per_hop, day, unit
        self.capacity = wiring.capacity / unit
        self.carried = np.zeros(len(self.capacity))

    def routes(self, step: Step) -> tuple[Paths, Array]:
        sources, targets, sizes = self.nodes[step.sources], self.nodes[step.targets], np.maximum(step.sizes, 1.0)
        demand = Demand(step.sources, step.targets, sizes).onto(self.nodes, self.wiring.nodes)
        paths = self.wiring.routed(demand, self.day.offered if self.day else None).paths(sources, targets)
        self.carried += paths.loads(sizes * step.times * self.unit, len(self.carried))
        hops = np.bincount(paths.flows, paths.shares * (paths.links >= self.wiring.first_hop), len(sizes))
        return paths, hops * self.per_hop


class Played(NamedTuple):
    seconds: float  # until the last round has ended
    carried: Array  # the bytes that each link has carried


def play(
    network: Network,
    nodes: Array,
    schedule: Schedule,
    run: Run,
    day: Day | None = None,
    pace: float = 0,
    eager: bool = False,
) -> Played:
    """A node needs `pace` seconds for a byte. A send waits for its receive, unless it is `eager`."""
    ranks = PlacedRanks(network.wiring, nodes, network.per_hop, day, schedule.unit)
    costs = {"min_size": [0], "latency": network.node_latency, "gap_per_byte": pace * schedule.unit}
    wires = Wires(costs, {}, math.inf if eager else -1, handshake=False)
    others = day.others._replace(rates=day.others.rates / schedule.unit) if day else None
    fabric = flows.Fabric(ranks, flows.Sending(detached_limit=-1), others)
    outcome = flows.play(schedule.rounds, np.zeros((0, len(nodes))), wires, fabric, report=run.report)
    return Played(outcome.finish.max(), ranks.carried)


def measured(network: Network, workload: Workload, played: Played) -> dict[str, float]:
    """The metrics that every topology has."""
    wiring = network.wiring
    sent = played.carried[: wiring.nodes]
    hops = played.carried[wiring.first_hop :].sum() / sent.sum()
    senders = np.count_nonzero(sent) if workload.is_matrix else workload.ranks
    return {
        "completion_time": played.seconds,
        "bandwidth": sent.sum() / senders / played.seconds,
        "mean_hops": hops,
        "latency": network.node_latency + hops * network.per_hop,
        "busiest_link_load": wiring.busiest_link_load(played.carried),
    }


def play_days(network: Network, nodes: Array, workload: Workload, days: Iterable[Day], run: Run) -> dict[str, float]:
    """The metrics of a job that runs once on a quiet machine, and then once on each of the days."""
    schedule, rows, background = workload.schedule(), [], []
    for day in after_a_quiet_day(days):
        played = play(network, nodes, schedule, run, day)
        rows.append(measured(network, workload, played))
        background.append(background_load(network.wiring, played.carried, day))
    metrics = pd.DataFrame(rows)
    table = days_table(metrics["completion_time"].to_numpy(), np.array(background))
    run.tables["days"] = table.sort_values("slowdown", ignore_index=True)  # so that replications average by rank
    return dict(metrics.tail(len(table)).mean()) | slowdown_metrics(table)


class Volume(NamedTuple):
    """How much a run sends."""

    messages: float
    routes: float  # different pairs of source and target
    at_a_time: float  # messages that flow together


def volume_of(workload: Workload) -> Volume:
    ranks = workload.ranks
    if workload.collective == "none":
        demand = workload.pattern()
        count = len(demand.sizes) + ranks**2 * bool(demand.products)
        return Volume(count, 2 * count, count)
    algorithm = our_name(workload.collective, workload.algorithm)
    every_pair = workload.collective == "alltoall" and algorithm != "bruck"
    routes = ranks * (ranks if every_pair else 2 * math.log2(ranks) + 2)
    return Volume(2 * ranks**2 if "ring" in algorithm else routes, routes, routes if algorithm == "linear" else ranks)


def plan(wiring: Wiring, volume: Volume, has_neighbours: bool) -> Plan:
    """The size of one run. Routes are sampled under overload, since adaptive ones are longest then."""
    sources, targets = np.random.default_rng(0).integers(wiring.nodes, size=(2, _SAMPLED_ROUTES))
    crowded = wiring.adapted(Demand(sources, targets, np.full(_SAMPLED_ROUTES, 1e6 * wiring.link_rate)))
    links = 2 + len(crowded.paths(sources, targets).links) / _SAMPLED_ROUTES
    others = wiring.nodes * has_neighbours
    events = links * (_EVENTS_A_LINK * volume.messages + others * min(volume.messages, _MOST_RESHARINGS))
    memory = (
        _BYTES_A_ROUTE_LINK * links * volume.routes
        + (_BYTES_A_FLOW + _BYTES_A_LINK * links) * (volume.at_a_time + others)
        + _BYTES_A_LINK * len(wiring.capacity)
    )
    return Plan(1, events, memory, replications=1)
