"""A collective's times, from its costs: on a topology's shared links, and for ranks that arrive late."""

from collections.abc import Callable, Sequence

import numpy as np
import sympy as sp

from fabriclab.core.errors import FabriclabError
from fabriclab.core.parameters import Array
from fabriclab.mpi.formulas.costs import Costs, G, G_net, L_net, S, by_size
from fabriclab.mpi.solvers.staggered_arrivals import Job, finish_times
from fabriclab.topology.solvers.contention import Steps

_MOST_RANKS = 2**21
_DRAWN_DELAYS = 2048  # random arrivals are drawn until there are about so many delays, in 2 to 64 draws


def added_by_links(
    used: Steps, algorithm: str, costs: Costs, size: float, link_rate: float, envelope: float
) -> dict[sp.Symbol, float]:
    """What a topology adds to the latency and to the time for a byte: means over the steps and over the bytes."""
    if not len(used.times):
        return {L_net: 0, G_net: 0}
    sizes = used.largest * size
    own, per_byte = by_size(costs.values, costs.regimes, sizes)[G], used.factors / link_rate
    # An eager ring is a pipeline, which evens out its hops. Elsewhere each step waits for its farthest message.
    evens_out = (sizes <= costs.values[S]) & (algorithm in ("ring", "scatter_allgather_ring")) & (used.times > 1)
    latency = np.where(evens_out, used.mean_latency, used.worst_latency) + envelope * np.maximum(own, per_byte)
    slower = np.maximum(per_byte - own, 0)
    return {
        L_net: np.average(latency, weights=used.times),
        G_net: np.average(slower, weights=used.times * used.node_bytes),
    }


def with_late_ranks(
    collective: str,
    algorithm: str,
    job: Job,
    ranks: int,
    arrivals: Callable[[np.random.Generator], Array],
    *,
    random: bool,
    on_time: Sequence[float],
) -> Array:
    """The finish time and the mean time in the call. `on_time` has the same two if no rank is late."""
    if ranks > _MOST_RANKS:
        raise FabriclabError(f"ranks: late arrivals are worked out rank by rank, for at most {_MOST_RANKS}")

    def times(ready: Array) -> Array:
        done = finish_times(collective, algorithm, ready, job)
        return np.array([done.max(), np.mean(done - ready)])

    rng, draws = np.random.default_rng(0), np.clip(_DRAWN_DELAYS // ranks, 2, 64) if random else 1
    staggered = np.mean([times(arrivals(rng)) for _ in range(draws)], axis=0)
    # The recurrence shares a NIC only roughly, so the sum for ranks that are on time corrects it.
    return staggered + np.array(on_time) - times(np.zeros(ranks)) if job.per_node > 1 else staggered
