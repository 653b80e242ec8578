"""The cache's miss ratio in closed form, for each way of choosing connections, sets and victims."""

from collections.abc import Iterable
from functools import cache, partial
from typing import Any, NamedTuple

import sympy as sp

from fabriclab.core.formulas import Formula, Sheet, Solved
from fabriclab.core.parameters import Numeric
from fabriclab.core.queueing import binomial_cdf
from fabriclab.rnic.inputs import trace
from fabriclab.rnic.solvers import miss_ratios

N, C, w, alpha, m, h, S, q, r, T = sp.symbols("N C w alpha m h S q r T")
i, k = sp.symbols("i k", integer=True)
p, depth_share = sp.IndexedBase("p"), sp.IndexedBase("f")
stirling, pmf, m_full, e = sp.symbols("Stirling BinomialPMF m_full e", cls=sp.Function)
FULL = w >= C
SMALL = 64
CHE = "Che's approximation: an entry lasts for $T$ requests, and $T$ is such that the cache is just full"

MODULO_SETS = [
    Formula(S, sp.floor(C / w), "The number of sets"),
    Formula(q, sp.floor(N / S), "Every set has this many connections"),
    Formula(r, N - q * S, "And this many sets have one more"),
]
HITS = Formula(h, 1 - m, "Every lookup hits or misses")


class Pattern(NamedTuple):
    """The choices that decide which formulas hold."""

    access: str
    policy: str
    hashed: bool

    def miss_ratio(self, connections: Numeric, capacity: Numeric, ways: Numeric, skew: Numeric) -> Numeric:
        return Sheet(for_pattern(*self), {N: connections, C: capacity, w: ways, alpha: skew})[m]


@cache
def for_pattern(access: str, policy: str, hashed: bool) -> list[Formula]:
    if access == "uniform":
        misses = _uniform(hashed)
    elif access == "zipf":
        misses = _zipf(hashed, policy == "lru")
    else:
        misses = _in_turn_random(hashed) if policy == "random" else _in_turn(hashed)
    return [*MODULO_SETS, *misses, HITS]


def for_trace(requests: trace.Trace, hashed: bool) -> list[Formula]:
    """LRU's miss ratio, from the share f[k] of requests that find their connection k deep in the stack."""
    within = sp.Sum(depth_share[k], (k, 1, C))
    meaning = "LRU hits exactly the requests whose connection is among the last $C$ used; $f_k$ of them lie $k$ deep"
    full = Solved(m, [sp.Eq(m, 1 - within)], meaning, requests.miss_ratio, [C], where=FULL)
    if hashed:
        within = sp.Sum(depth_share[k] * binomial_cdf(w - 1, k - 1, w / C), (k, 1, N))
        meaning = "A request $k$ deep in the LRU stack hits if fewer than $w$ of those above it share its set"
        return [full, Solved(m, [sp.Eq(m, 1 - within)], meaning, requests.miss_ratio_hashed, [C, w]), HITS]
    meaning = "A request hits if it lies at most $w$ deep in the LRU stack of its own set"
    by_set = Solved(m, [sp.Eq(m, 1 - within.subs(C, w))], meaning, requests.miss_ratio_modulo, [S, w])
    return [*MODULO_SETS, full, by_set, HITS]


def _uniform(hashed: bool) -> Iterable[Formula]:
    yield Formula(m, sp.Max(0, 1 - C / N), "Whatever the policy, $C$ of the $N$ connections are cached", where=FULL)
    if hashed:
        crowded, overfull = 1 - binomial_cdf(w - 1, N - 1, w / C), 1 - binomial_cdf(w, N, w / C)
        yield Formula(m, sp.Max(0, crowded - C / N * overfull), "A set draws a binomial share, and caches $w$ of it")
    else:
        uncached = r * sp.Max(0, q + 1 - w) + (S - r) * sp.Max(0, q - w)
        yield Formula(m, uncached / N, "Each set caches $w$ of its connections")


def _in_turn(hashed: bool) -> Iterable[Formula]:
    def beyond(count: Any, room: Any) -> Any:
        return sp.Piecewise((1, count > room), (0, True))

    yield Formula(m, beyond(N, C), "Past the capacity, each entry is evicted before its turn comes again", where=FULL)
    if hashed:
        yield Formula(m, 1 - binomial_cdf(w - 1, N - 1, w / C), "A connection misses if $w$ others share its set")
    else:
        missing = r * (q + 1) * beyond(q + 1, w) + (S - r) * q * beyond(q, w)
        yield Formula(m, missing / N, "A set with more than $w$ connections always misses")


def _in_turn_random(hashed: bool) -> Iterable[Formula]:
    one_set = miss_ratios.random_in_turn
    meaning = "Random eviction spares some entries until their turn; for large $C$ this solves $1 - m = e^{-mN/C}$"
    yield Solved(m, [sp.Eq(m, C * stirling(N - 1, C) / stirling(N, C))], meaning, one_set, [N, C], where=FULL)
    if hashed:
        mixture = sp.Sum(pmf(k, N - 1, w / C) * m_full(k + 1, w), (k, 0, N - 1))
        meaning = "A connection's set is a small fully associative cache, shared with $k$ others"
        yield Solved(m, [sp.Eq(m, mixture)], meaning, miss_ratios.random_in_turn_hashed, [N, C, w])
    else:
        yield Solved(
            m,
            [sp.Eq(m, (r * (q + 1) * m_full(q + 1, w) + (S - r) * q * m_full(q, w)) / N)],
            "Each set is a small fully associative cache",
            lambda fuller, count, ways: fuller * one_set(count + 1, ways) + (1 - fuller) * one_set(count, ways),
            [r * (q + 1) / N, q, w],
        )


def _zipf(hashed: bool, lru: bool) -> Iterable[Formula]:
    cached = 1 - sp.exp(-p[i] * T) if lru else p[i] * T / (1 + p[i] * T)
    che = [
        sp.Eq(p[i], i**-alpha / sp.Sum(k**-alpha, (k, 1, N))),
        sp.Eq(sp.Sum(cached, (i, 1, N)), C),
        sp.Eq(h, sp.Sum(p[i] * cached, (i, 1, N))),
    ]
    yield Solved(m, che, CHE, partial(miss_ratios.zipf, lru=lru), [N, C, alpha], where=FULL & (C >= SMALL))
    one_set = [sp.Eq(m, (C + 1) * e(C + 1) / e(C))]
    meaning = "A small cache's exact product form, with $e$ the elementary symmetric polynomials of the $p_i$"
    by_sets = partial(miss_ratios.zipf_modulo, lru=lru)
    yield Solved(m, *((che, CHE) if lru else (one_set, meaning)), by_sets, [N, 1, C, alpha], where=FULL)
    if hashed:
        mixture = sp.Sum(w / C * pmf(w - 1, k - 1, w / C) * m_full(k), (k, w, sp.oo))
        meaning = "Smith's mixture: a set acts as a fully associative cache that ends at its $w$-th other member"
        yield Solved(m, [sp.Eq(m, mixture)], meaning, partial(miss_ratios.zipf_hashed, lru=lru), [N, C, w, alpha])
    else:
        share = sp.IndexedBase("P")
        mixture = sp.Sum(share[k] * m_full(k, w), (k, 1, S))
        meaning = "Set $k$ is a small fully associative cache that gets the share $P_k$ of the requests"
        yield Solved(m, [sp.Eq(m, mixture)], meaning, by_sets, [N, S, w, alpha])
