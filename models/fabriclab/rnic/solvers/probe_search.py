"""Candidate caches, each with the misses that it would show and how well those explain the timings."""

import itertools
import math
from typing import Any

import numpy as np
import pandas as pd

from fabriclab.core.parameters import Numeric
from fabriclab.rnic.formulas.cache import Pattern
from fabriclab.rnic.solvers.miss_ratios import random_in_turn

_SHAPE = ["sets", "ways", "line_size", "policy", "indexing"]
_MOST_WAYS = 64


def miss_ratios(caches: pd.DataFrame, patterns: pd.DataFrame) -> Numeric:
    """A row a cache and a column a pattern, in the steady state. The caches share their policy and indexing."""
    sets, ways, line = (caches[name].to_numpy(int)[:, None] for name in _SHAPE[:3])
    stride, count = (patterns[name].to_numpy() for name in ("stride", "count"))
    policy, zigzag = caches["policy"].iloc[0], (patterns["order"] == "zigzag").to_numpy()
    # Only the first address of a line can miss.
    lines = np.minimum(count, (count - 1) * stride // line + 1)
    if caches["indexing"].iloc[0] == "hashed":
        crowds, which = np.unique(lines[0], return_inverse=True)  # these caches share their line size too
        return lines / count * Pattern("round_robin", policy, True).miss_ratio(crowds, sets * ways, ways, 0)[:, which]

    def misses(crowd: Numeric) -> Numeric:
        """In one set, each time through its lines."""
        if policy == "random":
            return crowd * random_in_turn(crowd, ways)
        turning = crowd - ways if policy == "lru" else np.maximum(crowd - ways, crowd / 2)
        return (crowd > ways) * np.where(zigzag, turning, crowd)

    steps, inverse = np.unique(stride, return_inverse=True)
    reached = (sets // np.gcd(sets, np.where(steps % line, 1, steps // line)))[:, inverse]
    fewest, fuller = np.divmod(lines, reached)
    return (fuller * misses(fewest + 1) + (reached - fuller) * misses(fewest)) / count


def scored(caches: pd.DataFrame, patterns: pd.DataFrame) -> pd.DataFrame:
    """The caches, the best first, each with its `hit_time`, `miss_penalty`, and sum of squared relative errors."""
    times = patterns["time"].to_numpy()
    weights = times**-2.0
    mean_time, parts = np.average(times, weights=weights), []
    for _, alike in caches.groupby(["policy", "indexing"], sort=False):
        for start in range(0, len(alike), 256):
            missing = miss_ratios(part := alike.iloc[start : start + 256], patterns)
            mean = missing @ weights / weights.sum()
            spread = np.maximum((missing - mean[:, None]) ** 2 @ weights, 1e-9 * weights.mean())
            penalty = np.maximum(0, missing @ (weights * (times - mean_time)) / spread)
            hit_time = mean_time - penalty * mean
            cost = (hit_time[:, None] + penalty[:, None] * missing - times) ** 2 @ weights
            parts.append(part.assign(hit_time=hit_time, miss_penalty=penalty, spread=spread, cost=cost))
    return pd.concat(parts).sort_values("cost", kind="stable", ignore_index=True)


def errors(cache: pd.DataFrame, patterns: pd.DataFrame) -> Numeric:
    """Each pattern's relative error, for the first of the scored caches."""
    times = cache["hit_time"].iloc[0] + cache["miss_penalty"].iloc[0] * miss_ratios(cache.iloc[:1], patterns)[0]
    return times / patterns["time"].to_numpy() - 1


def search(cycles: pd.DataFrame) -> pd.DataFrame:
    """Scored caches. First come those with 2^k sets, and then every number of sets that is near the best in capacity.

    In a cycle FIFO is LRU, so only LRU and random eviction are tried.
    """
    largest = int(cycles["count"].max())
    ways = np.unique([*range(1, 33), *np.geomspace(32, largest, 4 * largest.bit_length() - 20).round().astype(int)])
    powers = 2 ** np.arange(largest.bit_length())
    shapes = [(sets, each) for sets in powers.tolist() for each in ways if sets * each < largest]
    coarse = scored(_caches(shapes, 2 ** np.arange(13)[: int(cycles["stride"].max()).bit_length()]), cycles)

    best = coarse.iloc[0]
    capacity, twos = best["sets"] * best["ways"], best["sets"]
    most_ways = min(_MOST_WAYS, next(count for count in itertools.count(2) if count not in set(cycles["count"])))
    shapes = [
        (sets, each)
        for each in range(1, most_ways)
        for sets in range(math.ceil(capacity / each / 1.7), math.ceil(capacity / each * 1.7))
        if twos / 2 <= sets & -sets <= twos * 2
    ]
    sizes = np.geomspace(capacity / 2.5, capacity * 2.5, 28)
    hashed = [(round(size / each), each) for size in sizes for each in (1, 2, 4, 8, 16) if size > 2 * each]
    near = [_caches(shapes, [best["line_size"]]), _caches(hashed, [best["line_size"]], "hashed")]
    found = pd.concat([coarse, *(scored(caches, cycles) for caches in near if len(caches))])
    # A line too long and too few sets, or the reverse, nearly make up for each other.
    top = found.query("indexing == 'modulo'").nsmallest(100, "cost")[_SHAPE]
    shorter = top[top["line_size"] > 1].eval("sets = sets * 2\nline_size = line_size // 2")
    longer = top[top["sets"] % 2 == 0].eval("sets = sets // 2\nline_size = line_size * 2")
    if len(traded := pd.concat([shorter, longer])):
        found = pd.concat([found, scored(traded, cycles)])
    return found.drop_duplicates(_SHAPE).sort_values("cost", kind="stable", ignore_index=True)


def _caches(shapes: Any, line_sizes: Any, indexing: str = "modulo") -> pd.DataFrame:
    choices = itertools.product(["lru", "random"], line_sizes, shapes)
    rows = [
        (sets, ways, line, policy, indexing) for policy, line, (sets, ways) in choices if ways > 1 or policy == "lru"
    ]
    return pd.DataFrame(rows, columns=_SHAPE)
