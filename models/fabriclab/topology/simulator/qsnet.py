"""QsNet's mechanisms, played out page by page and packet by packet."""

import math
from collections import OrderedDict
from collections.abc import Callable, Sequence

import numpy as np

from fabriclab.core.parameters import Array
from fabriclab.core.simulation import Run
from fabriclab.engine.schedule import Round, at_once, packed, steps
from fabriclab.topology.inputs.qsnet import BARRIER_RADIX, Nic
from fabriclab.topology.inputs.traffic import up_and_down_a_tree
from fabriclab.topology.inputs.wiring import Network, Wiring
from fabriclab.topology.inputs.workload import Schedule, Workload
from fabriclab.topology.simulator import flows

_PACKETS_A_TRIAL = 50
_PAGES_A_TRIAL = 10


def translation_time(nic: Nic, size: float, run: Run) -> float:
    """The mean stall of a message, once the NIC's table is warm."""
    pages = math.ceil(size / nic.page_size)
    if math.isinf(nic.translation_entries):
        return 0.0
    table: OrderedDict[int, None] = OrderedDict()

    def misses(buffers: Sequence[int]) -> int:
        count = 0
        for buffer in buffers:
            for page in range(buffer * pages, (buffer + 1) * pages):
                count += page not in table
                table[page] = None
                table.move_to_end(page)
                if len(table) > nic.translation_entries:
                    table.popitem(last=False)
            run.report(0)
        return count

    misses(range(min(nic.buffers, int(nic.translation_entries) // pages + 1)))
    messages = max(_PAGES_A_TRIAL * run.length // pages, 20)
    return nic.miss_penalty * misses(run.rng.integers(nic.buffers, size=messages).tolist()) / messages


def _failures(count: int, corrupted: Callable[[Array], Array], run: Run) -> Array:
    """How often each of so many packets is corrupted before it gets through."""
    failures, waiting = np.zeros(count), np.arange(count)
    while len(waiting := waiting[corrupted(waiting)]):
        failures[waiting] += 1
        run.report(len(waiting))
    return failures


def _resending(nic: Nic, size: float, failures: Array, hops: Array | int) -> float:
    """From the failures of some packets to the time that a message loses."""
    packets = math.ceil(size / nic.packet_size)
    return packets * float(
        np.mean(failures * (size / packets / nic.link_rate + 2 * hops * nic.per_hop + nic.retry_delay))
    )


def retransmission_time(
    nic: Nic, size: float, wiring: Wiring, nodes: Array, rounds: Sequence[Round], run: Run
) -> float:
    """Packets are drawn from the job's messages, and each link of a path may corrupt them."""
    if not nic.error_rate:
        return 0.0
    messages = [(*step[:2], np.maximum(step.sizes, 1.0) * step.times) for step in steps(packed(rounds, len(nodes)))]
    sources, targets, weights = map(np.concatenate, zip(*messages, strict=True))
    drawn = run.rng.choice(len(weights), _PACKETS_A_TRIAL * run.length, p=weights / weights.sum())
    hops = np.bincount(wiring.paths(nodes[sources[drawn]], nodes[targets[drawn]]).flows)
    failures = _failures(len(hops), lambda some: run.rng.binomial(hops[some], nic.error_rate) > 0, run)
    return _resending(nic, size, failures, hops)


def hardware_times(nic: Nic, size: float, arity: int, nodes: Array, run: Run) -> tuple[float, float]:
    """A barrier's time and a multicast's. A packet climbs to a switch above all the nodes, and is copied down."""
    tiers: list[int] = []  # how many links each hop takes
    reached = nodes
    while len(reached) > 1:
        tiers = [1, *tiers, len(reached)]
        reached = np.unique(reached // arity)

    def corrupted(some: Array) -> Array:
        return np.any([run.rng.binomial(links, nic.error_rate, len(some)) for links in tiers], axis=0)

    trip = nic.node_latency + len(tiers) * nic.per_hop
    barrier = sum(
        trip + _failures(run.length, corrupted, run) * (trip + nic.retry_delay) for _ in ("ask", "answer", "release")
    )
    resending = _resending(nic, size, _failures(run.length, corrupted, run), len(tiers))
    return float(np.mean(barrier)), trip + size / nic.link_rate + resending


def play(
    nic: Nic, network: Network, nodes: Array, workload: Workload, run: Run, *, arity: int, in_hardware: bool
) -> dict[str, float]:
    """All of a fat tree's metrics. `in_hardware` says whether the switches serve the job's collectives."""
    size, schedule = workload.size, workload.schedule()
    translating = translation_time(nic, size, run)
    resending = retransmission_time(nic, size, network.wiring, nodes, schedule.rounds, run)
    pace = 1 / nic.link_rate + (translating + resending) / size
    metrics = flows.measured(network, workload, flows.play(network, nodes, schedule, run, pace=pace))
    signals = [
        each
        for sources, targets in up_and_down_a_tree(len(nodes), BARRIER_RADIX)
        for each in at_once(sources, targets, np.zeros_like(sources), len(nodes))
    ]
    barrier = flows.play(network, nodes, Schedule(signals, 1), run, eager=True).seconds
    multicast = flows.play(network, nodes, workload.as_multicast().schedule(), run, pace=pace).seconds
    metrics |= {"software_barrier_time": barrier, "software_multicast_time": multicast}
    if in_hardware:
        barrier, multicast = hardware_times(nic, size, arity, nodes, run)
        multicast += translating
    return metrics | {
        "translation_time": translating,
        "retransmission_time": resending,
        "barrier_time": barrier,
        "multicast_time": multicast,
    }
