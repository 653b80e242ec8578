"""The cache's symbols, and the miss ratios that are plain algebra. `solvers.cache` has the others."""

from collections.abc import Iterable

import sympy as sp

from fabriclab.core.formulas import Formula
from fabriclab.core.queueing import binomial_cdf

N = sp.Symbol("N")  # connections
C = sp.Symbol("C")  # entries in the cache
w = sp.Symbol("w")  # entries in a set
alpha = sp.Symbol("alpha")  # the exponent of Zipf's law
m = sp.Symbol("m")  # miss ratio
h = sp.Symbol("h")  # hit ratio
S = sp.Symbol("S")  # sets, under modulo indexing
q = sp.Symbol("q")  # the fewest connections in one of them
r = sp.Symbol("r")  # the sets that have one connection more

FULLY_ASSOCIATIVE = w >= C
MODULO_SETS = [
    Formula(S, sp.floor(C / w), "The number of sets"),
    Formula(q, sp.floor(N / S), "Every set has this many connections"),
    Formula(r, N - q * S, "And this many sets have one more"),
]
HITS = Formula(h, 1 - m, "Every lookup hits or misses")


def uniform(hashed: bool) -> Iterable[Formula]:
    """Each request is for a connection drawn at random."""
    yield Formula(
        m, sp.Max(0, 1 - C / N), "Whatever the policy, $C$ of the $N$ connections are cached", where=FULLY_ASSOCIATIVE
    )
    if hashed:
        crowded, overfull = 1 - binomial_cdf(w - 1, N - 1, w / C), 1 - binomial_cdf(w, N, w / C)
        yield Formula(
            m,
            sp.Max(0, crowded - C / N * overfull),
            "A set gets a binomial number of connections, and caches $w$ of them",
        )
    else:
        uncached = r * sp.Max(0, q + 1 - w) + (S - r) * sp.Max(0, q - w)
        yield Formula(m, uncached / N, "Each set caches $w$ of its connections")


def round_robin(hashed: bool) -> Iterable[Formula]:
    """The connections send in turn, and the policy is LRU or FIFO."""

    def beyond(count: sp.Expr, room: sp.Expr) -> sp.Expr:
        return sp.Piecewise((1, count > room), (0, True))

    yield Formula(
        m, beyond(N, C), "Past the capacity, each entry is evicted before its turn comes again", where=FULLY_ASSOCIATIVE
    )
    if hashed:
        yield Formula(m, 1 - binomial_cdf(w - 1, N - 1, w / C), "A connection misses if $w$ others share its set")
    else:
        missing = r * (q + 1) * beyond(q + 1, w) + (S - r) * q * beyond(q, w)
        yield Formula(m, missing / N, "A set with more than $w$ connections always misses")
