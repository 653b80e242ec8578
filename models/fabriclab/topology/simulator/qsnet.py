"""QsNet's mechanisms, played out page by page and packet by packet."""

import math
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fabriclab.core.parameters import Array
from fabriclab.core.simulation import Run
from fabriclab.engine.schedule import Round, packed, steps
from fabriclab.topology.inputs.wiring import Wiring

_PACKETS_A_TRIAL = 50
_PAGES_A_TRIAL = 10


class Nic(NamedTuple):
    link_rate: float
    node_latency: float
    packet_size: float
    translation_entries: float
    page_size: float
    buffers: int
    miss_penalty: float
    error_rate: float
    retry_delay: float
    per_hop: float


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


def _failures(count: int, spoilt: Callable[[Array], Array], run: Run) -> Array:
    """How often each of so many packets is spoilt before it gets through."""
    failures, waiting = np.zeros(count), np.arange(count)
    while len(waiting := waiting[spoilt(waiting)]):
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
    """Packets are drawn from the job's messages, and each link of a path may spoil them."""
    if not nic.error_rate:
        return 0.0
    messages = [(*step[:2], np.maximum(step.sizes, 1.0) * step.times) for step in steps(packed(rounds, len(nodes)))]
    sources, targets, weights = map(np.concatenate, zip(*messages, strict=True))
    drawn = run.rng.choice(len(weights), _PACKETS_A_TRIAL * run.length, p=weights / weights.sum())
    hops = np.bincount(wiring.paths(nodes[sources[drawn]], nodes[targets[drawn]]).flows)
    failures = _failures(len(hops), lambda some: run.rng.binomial(hops[some], nic.error_rate) > 0, run)
    return _resending(nic, size, failures, hops)


def hardware_times(nic: Nic, size: float, arity: int, nodes: Array, run: Run) -> tuple[float, float]:
    """Of a barrier and of a multicast. A packet climbs until one switch is above all the nodes, and is copied down."""
    tiers: list[int] = []  # how many links each hop takes
    reached = nodes
    while len(reached) > 1:
        tiers = [1, *tiers, len(reached)]
        reached = np.unique(reached // arity)

    def spoilt(some: Array) -> Array:
        return np.any([run.rng.binomial(links, nic.error_rate, len(some)) for links in tiers], axis=0)

    trip = nic.node_latency + len(tiers) * nic.per_hop
    barrier = sum(
        trip + _failures(run.length, spoilt, run) * (trip + nic.retry_delay) for _ in ("ask", "answer", "release")
    )
    resending = _resending(nic, size, _failures(run.length, spoilt, run), len(tiers))
    return float(np.mean(barrier)), trip + size / nic.link_rate + resending
