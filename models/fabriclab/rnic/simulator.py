"""A real cache, request by request, and the pipeline that waits on its misses."""

import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fabriclab.core.simulation import CHUNK, Plan, Run
from fabriclab.rnic.trace import Trace

if TYPE_CHECKING:
    from fabriclab.rnic.cache import ConnectionCache

Array = NDArray[Any]


def _warm_up(cache: "ConnectionCache") -> int:
    """Requests enough to fill the cache and replace its entries several times over."""
    if cache.access == "round_robin":
        return cache.connections * (60 if cache.policy == "random" else 2)
    held = min(cache.capacity, cache.connections)
    if cache.access == "uniform":
        return min(14 * cache.connections, 42 * held)
    # Requests between two for the coldest connection that might be cached. Far colder ones cannot move the ratio.
    ranks = np.geomspace(1, cache.connections + 1, 200)
    rarity = np.sum(np.diff(ranks) * (ranks[:-1] / held) ** -cache.zipf_alpha)
    return int(min(14 * rarity, 300 * held + 100_000))


def plan(cache: "ConnectionCache", length: int | None) -> Plan:
    hashed = cache.indexing == "hashed" and cache.ways < cache.capacity
    if cache.trace is not None:
        length = min(length or len(cache.trace), len(cache.trace))
        random = hashed or cache.policy == "random"
        return Plan(length, length, 24 * (cache.capacity + length), replications=10 if random else 1)
    # The luck of the hash outweighs that of the requests, so hashed sets get many short runs.
    length = length or (50_000 if hashed else 500_000)
    if cache.access == "round_robin":
        length = math.ceil(length / cache.connections) * cache.connections
    events = _warm_up(cache) + length
    memory = 24 * cache.capacity + (48 if cache.access == "zipf" else 24) * cache.connections
    replications = int(np.clip(1e7 / (events + cache.connections), 10, 100)) if hashed else 10
    return Plan(length, events, memory, replications)


def _empty_cache(cache: "ConnectionCache", ids: Array, rng: np.random.Generator) -> Callable[[Array], Array]:
    """A function that looks requests up and says which missed. A request is a position in `ids`."""
    from fabriclab.rnic import kernels

    ways = int(min(cache.ways, cache.capacity))
    capacity = cache.capacity // ways * ways if cache.indexing == "modulo" else cache.capacity
    sets = math.ceil(capacity / ways)
    connections = np.zeros(len(ids) + 1, kernels.CONNECTION)
    if sets > 1:
        hashed = cache.indexing == "hashed"
        connections["head"][:-1] = rng.integers(capacity, size=len(ids)) // ways if hashed else ids % sets
    entries = kernels.empty_sets(sets, ways, capacity, len(ids))

    def look_up(requests: Array) -> Array:
        if cache.policy == "lru":
            return kernels.look_up_lru(entries, connections, requests)
        draws = rng.random(len(requests) if cache.policy == "random" else 0)
        return kernels.look_up_unordered(entries, connections, requests, sets, ways, draws)

    return look_up


def _requests(cache: "ConnectionCache", rng: np.random.Generator) -> Callable[[int], Array]:
    """A function that gives the next so many requests."""
    from fabriclab.rnic import kernels

    if cache.access == "uniform":
        return lambda count: rng.integers(cache.connections, size=count, dtype=np.uint32)
    if cache.access == "zipf":
        cumulative = np.cumsum(np.arange(1.0, cache.connections + 1) ** -cache.zipf_alpha)
        cumulative /= cumulative[-1]
        guide = np.searchsorted(cumulative, np.arange(cache.connections) / cache.connections)
        return lambda count: kernels.draw(cumulative, guide, rng.random(count))
    turn = 0

    def in_turn(count: int) -> Array:
        nonlocal turn
        turn += count
        return (np.arange(turn - count, turn) % cache.connections).astype(np.uint32)

    return in_turn


def misses(cache: "ConnectionCache", run: Run) -> Iterator[Array]:
    """Whether each counted request missed, a chunk at a time. A trace counts from a cold cache."""
    if cache.trace is not None:
        trace = Trace.of(cache.trace)
        look_up = _empty_cache(cache, trace.ids, run.rng)
        for chunk, count in enumerate(run.chunks(run.length)):
            yield look_up(trace.requests[chunk * CHUNK :][:count])
        return
    look_up = _empty_cache(cache, np.arange(cache.connections), run.rng)
    draw = _requests(cache, run.rng)
    for count in run.chunks(_warm_up(cache)):
        look_up(draw(count))
    for count in run.chunks(run.length):
        yield look_up(draw(count))


def play_cache(cache: "ConnectionCache", run: Run) -> dict[str, float]:
    return _ratios(sum(map(np.count_nonzero, misses(cache, run))), run)


def play_pipeline(cache: "ConnectionCache", run: Run, peak_rate: float, penalty: float, slots: int) -> dict[str, float]:
    from fabriclab.rnic.kernels import PIPELINE, serve

    state, slots_free_at = np.zeros(1, PIPELINE), np.zeros(slots)
    missed, latencies = 0, 0.0
    for chunk in misses(cache, run):
        missed += int(np.count_nonzero(chunk))
        latencies += serve(state, slots_free_at, chunk, penalty * peak_rate)
    return _ratios(missed, run) | {
        "message_rate": peak_rate * run.length / state["now"][0],
        "latency": latencies / run.length / peak_rate,
    }


def _ratios(missed: int, run: Run) -> dict[str, float]:
    return {"miss_ratio": missed / run.length, "hit_ratio": 1 - missed / run.length}
