"""LRU's miss ratio for a trace, from how deep each request finds its connection in the LRU stack."""

import weakref
from functools import cache

import numpy as np

from fabriclab.core.parameters import Array, Numeric
from fabriclab.core.queueing import binomial_cdf
from fabriclab.core.simulation import CHUNK
from fabriclab.rnic.inputs.trace import Trace

_known_hit_ratios: weakref.WeakKeyDictionary[Trace, Array] = weakref.WeakKeyDictionary()


def hit_ratios(trace: Trace) -> Array:
    """Element c is fully associative LRU's hit ratio at capacity c. A trace is analysed only once."""
    if trace not in _known_hit_ratios:
        _known_hit_ratios[trace] = _hit_ratios_by_depth(trace.requests, len(trace.ids))
    return _known_hit_ratios[trace]


def miss_ratio(trace: Trace, capacity: Numeric) -> Numeric:
    hits = hit_ratios(trace)
    return 1 - np.interp(capacity, np.arange(len(hits)), hits)


def miss_ratio_hashed(trace: Trace, capacity: Numeric, ways: Numeric) -> Numeric:
    shares = np.diff(hit_ratios(trace))
    above = np.flatnonzero(shares)  # how many connections lie above a request's own
    return np.vectorize(lambda c, w: 1 - shares[above] @ binomial_cdf.numeric(w - 1, above, w / c))(capacity, ways)


def miss_ratio_modulo(trace: Trace, sets: Numeric, ways: Numeric) -> Numeric:
    @cache
    def by_depth(sets: int) -> Array:
        # Played one set after another, a request's depth counts only the connections of its own set.
        set_by_set = np.argsort((trace.ids % sets)[trace.requests], kind="stable")
        return _hit_ratios_by_depth(trace.requests[set_by_set], len(trace.ids))

    return np.vectorize(lambda s, w: 1 - by_depth(int(s))[: int(w) + 1][-1])(sets, ways)


def _hit_ratios_by_depth(requests: Array, connections: int) -> Array:
    from fabriclab.rnic.kernels.cache import count_depths

    last_seen, tree = np.zeros(connections, np.int64), np.zeros(len(requests) + 1, np.int32)
    counts = np.zeros(connections + 1, np.int64)
    for start in range(0, len(requests), CHUNK):
        count_depths(requests, start, min(start + CHUNK, len(requests)), last_seen, tree, counts)
    distinct, counts[0] = counts[0], 0
    return np.cumsum(counts[: distinct + 1]) / len(requests)
