"""The closed form's groundwork: for each step of a job, its busiest link and its longest path."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fabriclab.core.parameters import Array
from fabriclab.topology.inputs.other_jobs import Day
from fabriclab.topology.inputs.traffic import Demand
from fabriclab.topology.inputs.wiring import Wiring


class Profile(NamedTuple):
    """Each array but the last two is [day, step], or [step]. Day 0 is a quiet one. Bytes are for a size of 1."""

    times: Array
    largest: Array  # message
    node_bytes: Array  # that the busiest sender or receiver moves
    all_bytes: Array
    busy: Array  # the seconds that the busiest link needs
    mean_hops: Array
    most_hops: Array
    busiest_link: Array  # [day]: the bytes on it, over the whole job
    background: Array  # [day]: the others' utilisation of the inner links, weighted by our own


def routed(wiring: Wiring, demand: Demand, day: Day | None) -> Wiring:
    """The routes for a demand whose busiest sender goes at the rate of its link."""
    scale = wiring.link_rate / (demand.sent(wiring.nodes).max() or 1)
    rates = demand._replace(sizes=demand.sizes * scale, products=[(u * scale, v) for u, v in demand.products])
    return wiring.adapted(rates, day.offered if day else None)


def on_busiest(wiring: Wiring, loads: Array) -> float:
    """The bytes on one of the parallel links that take longest."""
    link = np.argmax(loads / wiring.capacity)
    return loads[link] / wiring.widths[link]


def profile(wiring: Wiring, steps: Iterable[tuple[float, Demand]], days: Iterable[Day] = ()) -> Profile:
    """The steps are between the machine's nodes. Those that send nothing are left out."""
    count = wiring.nodes
    sending = [(times, each, sent) for times, each in steps if (sent := each.sent(count)).any()]
    own = [
        (times, _largest(each), max(sent.max(), each.backwards().sent(count).max()), sent.sum())
        for times, each, sent in sending
    ]
    times, largest, node_bytes, all_bytes = np.reshape(own, (-1, 4)).T
    quiet = None
    rows, totals = [], []
    for day in after_a_quiet_one(days):
        total, row = np.zeros(len(wiring.capacity)), []
        for at, (repeats, demand, sent) in enumerate(sending):
            routes = routed(wiring, demand, day)
            loads = routes.loads(demand)
            busy = (loads / wiring.capacity).max()
            if day:
                busy = max(busy, sent.max() / day.rate(loads / sent.max()))
            # Other days change the longest path by a detour at most.
            row.append(
                (busy, loads[wiring.first_hop :].sum() / sent.sum(), quiet[at][2] if quiet else routes.farthest(demand))
            )
            total += repeats * loads
        quiet = quiet or row
        rows.append(row)
        totals.append((on_busiest(wiring, total), background(wiring, total, day)))
    by_step = np.reshape(rows, (len(rows), len(sending), 3)).transpose(2, 0, 1)
    return Profile(times, largest, node_bytes, all_bytes, *by_step, *np.transpose(totals))


def background(wiring: Wiring, loads: Array, day: Day | None) -> float:
    inner = slice(2 * wiring.nodes, None)
    if not day or not loads[inner].any():
        return 0.0
    return float(np.average((day.offered / wiring.capacity)[inner], weights=loads[inner]))


def after_a_quiet_one(days: Iterable[Day]) -> Iterator[Day | None]:
    yield None
    yield from days


def _largest(demand: Demand) -> float:
    products: Sequence[float] = [u.max() * v.max() for u, v in demand.products]
    return max([demand.sizes.max(initial=0), *products])
