"""The pipeline's rate and latency in closed form: with slots or a reorder window, a PCIe link, and further caches."""

import itertools
from collections.abc import Iterable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from fabriclab.core.formulas import Formula, Sheet, Solved, special
from fabriclab.core.parameters import Numeric
from fabriclab.core.queueing import binomial_cdf, binomial_pmf, geometric_sum
from fabriclab.rnic.formulas.cache import C, N, Pattern, m, w
from fabriclab.rnic.formulas.priority_classes import each_class, weighted

X0, t_miss, K, W, B, b, L0, d, n, sigma, X, L, Xp, M = sp.symbols("X_0 t_miss K W B b L_0 d n sigma X L X_p M")
R, CR, tR, mR, V, page, CT, tT, mT = sp.symbols("R C_R t_R m_R V s_page C_T t_T m_T")
s, a, D, z, g, rho, mu, x, span = sp.symbols("s a D z g rho mu x W_d")
t, F = sp.Symbol("t"), sp.Function("F")
_SLIGHT = 1e-15


@special("BinomialRatio")
def binomial_ratio(slots: Numeric, trials: Numeric, chance: Numeric) -> Numeric:
    """(1 - m) BinomialPMF(K; n, m) / BinomialCDF(K - 1; n, m), or its limit where the slots are always full."""
    fewer = binomial_cdf.numeric(slots - 1, trials, chance)
    always_full = np.maximum(0, chance * (trials + 1) / slots - 1)
    return np.where(fewer > 1e-280, (1 - chance) * binomial_pmf(slots, trials, chance) / fewer, always_full)


def _stalls(places: sp.Symbol, chance: Any) -> Formula:
    return Formula(
        sigma,
        (n + 1 - d) * binomial_ratio(places, n, chance) + (d - n) * binomial_ratio(places, n + 1, chance),
        f"The pipeline stalls when ${places}$ of the last $d$ messages missed. BinomialRatio is "
        rf"$(1 - m) \Pr(M = {places}) / \Pr(M < {places})$, for $M$ misses among $n$ messages",
    )


WHOLE_PART = Formula(n, sp.floor(d), "Its whole part")
PLAIN = [
    Formula(d, t_miss * X0, "The penalty, in messages that the pipeline could have served meanwhile"),
    WHOLE_PART,
    Formula(sigma, m * d, "With one slot, every miss stalls the pipeline for its whole penalty", where=sp.Eq(K, 1)),
    _stalls(K, m),
    Formula(X, X0 / (1 + sigma), r"A message takes one service time, and $\sigma$ more in stalls"),
    Formula(L, 1 / X0 + m * t_miss + L0, "A message is served, and then waits for its own miss"),
]


class Design(NamedTuple):
    """What a NIC has beyond slots and one cache."""

    scheduler: str = ""  # of the reorder window, if there is one
    link: bool = False
    penalties: tuple[sp.Symbol, ...] = ()  # of the region and translation caches, if they matter

    @property
    def places(self) -> sp.Symbol:
        return W if self.scheduler else K


@cache
def for_one_class(design: Design, pattern: Pattern, in_turn: bool) -> list[Formula]:
    pipeline = [Formula(s, sp.Integer(1), "One class has all the turns"), *_pipeline(design, in_turn)]
    return [
        *_further_caches(design, pattern),
        *(PLAIN if design == Design() else pipeline),
        Formula(Xp, X, "Without priorities, all messages are the top class's"),
        Formula(M, (C + design.places) * b, "A context for each entry, and for each miss that may wait"),
    ]


@cache
def for_classes(design: Design, pattern: Pattern, middle: tuple[int, ...]) -> list[Formula]:
    """Each class is a NIC of its own, to which the other classes' turns are hits."""
    sizes, shares, misses, rates, latencies = (each_class(name, middle) for name in ("N", "s", "m", "X", "L"))
    steps = _pipeline(design, pattern.access == "round_robin")
    shared = _inputs(steps, [N, s, m])
    formulas = list(_further_caches(design, pattern))
    for result, symbols, meaning in ((X, rates, "rate"), (L, latencies, "latency")):
        for symbol, size, share, miss in zip(symbols, sizes, shares, misses, strict=True):
            formulas.append(
                Solved(
                    symbol,
                    [sp.Eq(symbol, sp.Function(str(result))(size, share, miss))],
                    f"A class's {meaning}, from its own connections, turns and misses",
                    partial(_evaluate, steps, result, [N, s, m, *shared]),
                    [sp.Max(1, size), sp.Max(_SLIGHT, share), miss, *shared],
                    steps if symbol == rates[0] else (),
                )
            )
    used = sum(sp.Min(1, size) for size in sizes)
    return [
        *formulas,
        Formula(X, sum(rates), "The classes together"),
        Formula(L, weighted(shares, latencies), "Each class counts by its share of the turns"),
        Formula(Xp, rates[0], "The top class's rate"),
        Formula(M, (C + used * design.places) * b, "A context for each entry, and for each class's waiting misses"),
    ]


def _further_caches(design: Design, pattern: Pattern) -> Iterable[Formula]:
    at_random, alone = pattern._replace(access="uniform"), sp.Function("m_alone")
    for miss, count, room, name in ((mR, R, CR, "region"), (mT, sp.Max(1, sp.ceiling(V / page)), CT, "page")):
        if design.penalties:
            meaning = f"A message touches one {name} at random, which is cached as a connection would be"
            yield Solved(miss, [sp.Eq(miss, alone(count, room))], meaning, at_random.miss_ratio, [count, room, w, 0])


def _pipeline(design: Design, in_turn: bool) -> list[Formula]:
    formulas = [
        *_waits(design),
        Formula(d, D + z * m / sp.Max(a, _SLIGHT) if design.link else D, "The whole wait of a miss"),
        *(_in_order(design) if design.scheduler == "in_order" else _prepared_first(design, in_turn)),
        Formula(X, s * X0 / (1 + sigma), r"A turn takes one service time, and $\sigma$ more in stalls"),
        Formula(L, (1 + x) / X0 + L0, "A message is served, and then waits"),
    ]
    return _with_link(formulas, design.places) if design.link else formulas


def _waits(design: Design) -> list[Formula]:
    if not design.penalties:
        return [
            Formula(a, m, "The share of messages that wait"),
            Formula(D, t_miss * X0, "Their wait, in service times"),
        ]
    region, translation = design.penalties
    mean = X0 * (m * t_miss + mR * region + mT * translation)
    meaning = (
        "A message's misses follow one another, and last longer than $t$ with the chance $F(t)$. They hold as many "
        "places, in mean and variance, as if the share $a$ of the messages all waited equally long"
    )
    equation = sp.Eq(a, sp.Integral(F(t) ** 2, (t, 0, sp.oo)) / mean)
    return [
        Solved(a, [equation], meaning, _equivalent_share, [m, mR, mT, t_miss, region, translation]),
        Formula(D, mean / sp.Max(a, _SLIGHT), "That wait, in service times"),
    ]


def _in_order(design: Design) -> Iterable[Formula]:
    yield Formula(span, sp.Min(W, d + 1), "The messages that start while a miss waits, itself included")
    meaning = "A miss stalls the pipeline once the window is full, and hides the misses behind it"
    if design.penalties:
        equation = sp.Eq(sigma, sp.Integral(F(t) / (1 + F(t) * (W - 1)), (t, W - 1, sp.oo)))
        waits = [t_miss * X0 + (z if design.link else 0), *(X0 * each for each in design.penalties)]
        yield Solved(sigma, [equation], meaning, _stalls_in_order, [W, m, mR, mT, *waits])
    else:
        yield Formula(sigma, a * (d + 1 - span) / (1 + a * (span - 1)), meaning)
    early = (1 - a) * (geometric_sum(sp.Max(1 - a, _SLIGHT), span - 1) - (span - 1) * (1 - a) ** (span - 1))
    yield Formula(x, (a * span * d - early) / (1 + a * (span - 1)), "A message waits for the latest miss before it")


def _prepared_first(design: Design, in_turn: bool) -> Iterable[Formula]:
    if design.scheduler and not in_turn:
        behind = s * sp.Min(d, (W - 1) / sp.Max(s * a, _SLIGHT)) / N
        meaning = "Later messages of a stalled connection wait too, half as long"
        yield Formula(mu, sp.Min(a * (1 + behind / 2), (1 + a) / 2), meaning)
    else:
        yield Formula(mu, a, "Only the misses wait")
    yield from (WHOLE_PART, _stalls(design.places, s * mu), Formula(x, mu * d, "A message's mean wait"))


def _with_link(formulas: Sequence[Formula], places: sp.Symbol) -> list[Formula]:
    """The wait is a Geo/D/1 queue's, less a fetch's own part in the load, and it fades as fetches grow regular."""
    others = rho * (1 - 1 / places)
    queued = others * sp.Max(0, sp.Min(g - 1, g * (1 - s * m))) / (2 * (1 - others))
    link = [
        Formula(g, b * X0 / (s * B), "The service times for which a context holds the link"),
        Formula(rho, s * m * g / (1 + sigma), "The link's load"),
    ]
    steps = [*link, *formulas]
    inputs = _inputs(steps, [z])

    def least_wait(*values: Numeric) -> Numeric:
        given = dict(zip(inputs, values, strict=True))
        start = Sheet(steps, given)
        given |= {a: start[a], D: start[D]}
        low, high = np.zeros(np.broadcast(*values).shape), 2 * start[places] * start[g]
        for _ in range(36):
            middle = (low + high) / 2
            enough = Sheet(steps, given | {z: middle}).evaluate((rho <= 1) & (z >= queued))
            low, high = np.where(enough, low, middle), np.where(enough, middle, high)
        return low

    meaning = "A fetch queues for the link behind the other misses, and at least long enough not to overload it"
    return [*link, Solved(z, [sp.Ge(z, queued), sp.Le(rho, 1)], meaning, least_wait, inputs), *formulas]


def _inputs(formulas: Sequence[Formula], known: Sequence[sp.Symbol]) -> list[sp.Symbol]:
    """What the formulas need besides each other and the `known`."""
    parts = [part for each in formulas for part in (each.inputs if isinstance(each, Solved) else [each.expression])]
    return sorted(sp.Tuple(*parts).free_symbols - {each.symbol for each in formulas} - set(known), key=str)


def _evaluate(formulas: Sequence[Formula], result: sp.Symbol, inputs: Sequence[sp.Symbol], *values: Numeric) -> Numeric:
    return Sheet(formulas, dict(zip(inputs, values, strict=True)))[result]


def _layers(*values: Numeric) -> tuple[Numeric, Numeric]:
    """From three miss ratios and their penalties: the waits that can arise, and the chance of each or a longer one."""
    ratios, penalties = np.split(np.stack(np.broadcast_arrays(*values), axis=-1), 2, axis=-1)
    outcomes = np.array(list(itertools.product([0, 1], repeat=3)))
    chances = np.where(outcomes, ratios[..., None, :], 1 - ratios[..., None, :]).prod(axis=-1)
    waits = np.sort(unsorted := penalties @ outcomes.T)
    return waits, np.sum(chances[..., None, :] * (unsorted[..., None, :] >= waits[..., None]), axis=-1)


def _equivalent_share(*values: Numeric) -> Numeric:
    waits, chances = _layers(*values)
    widths = np.diff(waits, prepend=0)
    return np.minimum(1, np.nan_to_num(np.sum(widths * chances**2, axis=-1) / np.sum(widths * chances, axis=-1)))


def _stalls_in_order(window: Numeric, *values: Numeric) -> Numeric:
    waits, chances = _layers(*values)
    hidden = np.asarray(window - 1)[..., None]
    return np.sum(np.diff(np.maximum(waits - hidden, 0), prepend=0) * chances / (1 + chances * hidden), axis=-1)
