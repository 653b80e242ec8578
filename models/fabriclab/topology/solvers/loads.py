"""The busiest link and the longest path in each step of a job, and the job's time that follows from them."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import sympy as sp

from fabriclab.core.parameters import Array
from fabriclab.topology.formulas.common import H, T, V, W
from fabriclab.topology.inputs.other_jobs import Day, after_a_quiet_day, background_load
from fabriclab.topology.inputs.traffic import Demand
from fabriclab.topology.inputs.wiring import Network, Wiring
from fabriclab.topology.inputs.workload import Workload


class Profile(NamedTuple):
    """The steps of a job on each of some days, for a size of 1 byte. Day 0 is one without other jobs."""

    times: Array  # [step]: how often it comes
    largest: Array  # [step]: the bytes of its largest message
    node_bytes: Array  # [step]: the bytes that the busiest sender or receiver moves
    all_bytes: Array  # [step]: the bytes of all its messages
    busy: Array  # [day, step]: the seconds that the busiest link needs
    mean_hops: Array  # [day, step]
    most_hops: Array  # [day, step]
    busiest_link: Array  # [day]: the bytes on it, over the whole job
    background: Array  # [day]: the others' utilisation of the inner links, weighted by our own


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
    for day in after_a_quiet_day(days):
        total, row = np.zeros(len(wiring.capacity)), []
        for at, (repeats, demand, sent) in enumerate(sending):
            routes = wiring.routed(demand, day.offered if day else None)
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
        totals.append((wiring.busiest_link_load(total), background_load(wiring, total, day)))
    by_step = np.reshape(rows, (len(rows), len(sending), 3)).transpose(2, 0, 1)
    return Profile(times, largest, node_bytes, all_bytes, *by_step, *np.transpose(totals))


def job_times(network: Network, profile: Profile, size: float, pace: float = 0) -> Array:
    """The job's time on each day. A node needs `pace` seconds for a byte, whatever the links allow."""
    draining = size * np.maximum(profile.busy, pace * profile.node_bytes)
    lone = size * profile.largest / network.wiring.capacity[0]
    each = np.maximum(network.per_hop * profile.mean_hops + draining, network.per_hop * profile.most_hops + lone)
    return (network.node_latency + each) @ profile.times


def job_means(network: Network, profile: Profile, workload: Workload) -> dict[sp.Symbol, float]:
    """The job's time, hops, busiest link and bytes sent, as means over the days."""
    sent = profile.times * profile.all_bytes
    return {
        T: usual_days(job_times(network, profile, workload.size)).mean(),
        H: np.mean(usual_days(profile.mean_hops) @ sent) / sent.sum(),
        W: workload.size * usual_days(profile.busiest_link).mean(),
        V: workload.size * sent.sum() / workload.senders(),
    }


def usual_days(by_day: Array) -> Array:
    """Without the quiet day, unless there is no other."""
    return by_day[1:] if len(by_day) > 1 else by_day


def on_links(wiring: Wiring, steps: Iterable[tuple[float, Demand]]) -> Array:
    """The bytes that all the steps put on each link of a quiet machine."""
    return sum((times * wiring.routed(each).loads(each) for times, each in steps), np.zeros(len(wiring.capacity)))


@dataclass(frozen=True)
class _Task:
    key: Hashable
    work: Callable[[], Profile] = field(compare=False)


@lru_cache(1024)
def _result_of(task: _Task) -> Profile:
    return task.work()


def remembered(settings: Mapping[str, object], work: Callable[[], Profile]) -> Profile:
    """The result of `work`, which is done only once for the same settings."""
    key = tuple(
        (name, tuple(value), pd.util.hash_pandas_object(value).to_numpy().tobytes())
        if isinstance(value, pd.DataFrame)
        else value
        for name, value in settings.items()
    )
    return _result_of(_Task(key, work))


def _largest(demand: Demand) -> float:
    products: Sequence[float] = [u.max() * v.max() for u, v in demand.products]
    return max([demand.sizes.max(initial=0), *products])
