"""Priority classes in closed form: each has the cache that the classes above it leave."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import sympy as sp

from fabriclab.core.formulas import Formula, Solved
from fabriclab.core.parameters import Numeric
from fabriclab.core.queueing import binomial_pmf
from fabriclab.rnic.formulas.cache import HITS, C, N, Pattern, S, alpha, h, k, m, w

Np, share_p, hp = sp.symbols("N_p s_p h_p")
ONE_CLASS = Formula(hp, h, "Without priorities, all connections are in the top class")


def each_class(name: str, middle: Sequence[int]) -> list[sp.Symbol]:
    return list(sp.symbols(f"{name}_1:{len(middle) + 3}"))


@cache
def for_classes(pattern: Pattern, middle: tuple[int, ...], share_given: bool) -> list[Formula]:
    sizes, shares, misses = (each_class(name, middle) for name in ("N", "s", "m"))
    top = sizes[0]
    formulas = [
        Formula(top, Np, "The top class's connections", where=Np > 0),
        Formula(top, N, ONE_CLASS.meaning),
        *(
            Formula(size, count * sp.Min(1, Np), "A middle class's connections")
            for size, count in zip(sizes[1:-1], middle, strict=True)
        ),
        Formula(sizes[-1], N - sum(sizes[:-1]), "The lowest class has the rest"),
        *[Formula(shares[0], share_p, "The top class's share of the turns", where=top < N)] * share_given,
        Formula(shares[0], top / N, "The top class has turns in proportion to its connections"),
        *(
            Formula(share, (1 - shares[0]) * size / sp.Max(1, N - top), "A lower class has its part of the other turns")
            for share, size in zip(shares[1:], sizes[1:], strict=True)
        ),
    ]
    alone, taken = sp.symbols("m_alone Pr", cls=sp.Function)
    for rank, (size, miss) in enumerate(zip(sizes, misses, strict=True)):
        above = sp.Add(*sizes[:rank])
        mixture = sp.Sum(taken(k) * alone(size, S * (w - k)), (k, 0, w)) if rank else alone(size, C)
        meaning = "A lower class has the ways that are left, where $k$ higher connections share its set"
        meaning = meaning if rank else "The top class misses as if it had the cache alone"
        solver = partial(_miss_ratio_below, pattern)
        formulas.append(Solved(miss, [sp.Eq(miss, mixture)], meaning, solver, [above, size, C, w, alpha]))
    return [
        *formulas,
        Formula(m, weighted(shares, misses), "Each class counts by its share of the turns"),
        HITS,
        Formula(hp, 1 - misses[0], "The top class's hits"),
    ]


def weighted(shares: Sequence[sp.Symbol], values: Sequence[sp.Symbol]) -> Any:
    return sum(share * value for share, value in zip(shares, values, strict=True))


def _miss_ratio_below(pattern: Pattern, *values: Numeric) -> Numeric:
    def at_a_point(above: float, connections: float, capacity: float, ways: float, skew: float) -> float:
        ways = min(ways, capacity)
        sets = capacity / ways if pattern.hashed else capacity // ways
        reach = 6 * np.sqrt(above / sets) + 6
        taken = np.arange(max(0, np.floor(above / sets - reach)), above / sets + reach)
        if pattern.hashed and sets > 1:
            chances = binomial_pmf(taken, above, 1 / sets)
        else:
            chances = np.maximum(0, 1 - abs(taken - above / sets))
        has_room = (taken < ways) & (chances > 1e-9)
        if not has_room.any():
            return 1.0
        left = ways - taken[has_room]
        hits = chances[has_room] * (1 - pattern.miss_ratio(max(connections, 1), sets * left, left, skew))
        return 1 - hits.sum() / chances[chances > 1e-9].sum()

    return np.vectorize(at_a_point, otypes=[float])(*values)
