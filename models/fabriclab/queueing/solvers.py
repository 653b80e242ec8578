"""The 99th percentile of the wait, where no formula gives it outright."""

from collections.abc import Callable

import numpy as np
import sympy as sp
from scipy.optimize.elementwise import find_root
from scipy.special import bdtrc, expm1, gammaincc, log1p

from fabriclab.core.formulas import Solved
from fabriclab.core.parameters import Numeric
from fabriclab.core.queueing import erlang_b, geometric_sum, poisson_pmf
from fabriclab.queueing.formulas import PERCENT, UNLIMITED, W_99, P_wait, S, b, c, cv, rho, v

# Abate and Whitt's Euler inversion (ORSA Journal on Computing 7, 1995): the damping, and each term's weight.
_DAMPING, _PLAIN_TERMS, _AVERAGED_TERMS = 18.4, 40, 12
_WEIGHTS = np.concatenate([[0.5], np.ones(_PLAIN_TERMS), bdtrc(np.arange(_AVERAGED_TERMS), _AVERAGED_TERMS, 0.5)])


def _percentile(
    tail: Callable[..., Numeric], values: tuple[Numeric, ...], waiting: Numeric, longest: Numeric, tolerance: float
) -> Numeric:
    """The time that 1% of all arrivals wait past, if the share `waiting` wait at all and have `tail(time, *values)`."""
    root = find_root(
        lambda time, waiting, *values: waiting * tail(time, *values) - 0.01,
        (1e-9, longest),
        args=(waiting, *values),
        tolerances={"xrtol": tolerance},
    )
    # A tail that is under 1% at the very start of the bracket has its percentile at 0.
    return np.where(~root.success & (root.f_bracket[0] <= 0), 0, root.x)


def _gamma_service_tail(time: Numeric, load: Numeric, cv: Numeric) -> Numeric:
    """In M/G/1, the chance that one who waits does so for more than `time` mean service times."""
    variance = np.maximum(cv**2, 1e-12)
    total = 0.0
    for term, weight in enumerate(_WEIGHTS):
        s = (_DAMPING / 2 + 1j * np.pi * term) / time
        residual_service = -expm1(-log1p(s * variance) / variance) / s
        total += (-1) ** term * weight * ((1 - residual_service) / (s * (1 - load * residual_service))).real
    return np.exp(_DAMPING / 2) / time * total


def unlimited_percentile(load: Numeric, cv: Numeric, waiting: Numeric, time_unit: Numeric) -> Numeric:
    """For those who must wait, c servers are taken as one server that is c times as fast."""
    mean = (1 + cv**2) / (2 * (1 - load))
    return time_unit * _percentile(_gamma_service_tail, (load, cv), waiting, longest=20 * mean, tolerance=1e-7)


def _erlang_mixture_tail(time: Numeric, load: Numeric, places: Numeric) -> Numeric:
    """In M/M/c/K, the chance that one who waits does so for more than `time` mean departure gaps."""
    # The sum over places in the queue, in closed form. Past a load of 1 it is rescaled by load^-places.
    last = gammaincc(places, time)
    below = np.exp(-time * (1 - load)) * gammaincc(places, load * time) - load**places * last
    loss = erlang_b.numeric(places, load * time)
    early = np.exp(time * (load - 1) - places * np.log(load)) * gammaincc(places, load * time)
    above = last - np.where(load * time < places, early, poisson_pmf(places, time) * (1 / loss - 1))
    return np.where(load < 1, below, above) / -np.expm1(-places * np.abs(np.log(load)))


def limited_percentile(load: Numeric, places: Numeric, waiting: Numeric, time_unit: Numeric) -> Numeric:
    # The closed sum is 0/0 at a load of exactly 1.
    gap = np.maximum(1e-6 / places, 1e-15)
    load = np.where(np.abs(load - 1) < gap, 1 - gap, load)
    longest = places + 5 * np.sqrt(places) + 10
    return time_unit * _percentile(_erlang_mixture_tail, (load, places), waiting, longest, tolerance=1e-9)


# These appear only in the equations that are shown.
s = sp.Symbol("s")  # the variable of the Laplace transforms
j = sp.Symbol("j")  # the customers that an arrival finds waiting
wait_transform = sp.Function("W^*")
service_transform = sp.Function("S^*")
F = sp.Function("F")  # the chance of a longer wait than this, with one server
Q = sp.Function("Q")  # the chance that so many exponential services take longer than this

TAIL = [
    Solved(
        W_99,
        [
            sp.Eq(wait_transform(s), (1 - rho) * s / (s - rho * (1 - service_transform(s)))),
            sp.Eq(P_wait / rho * F(c * W_99 / S), PERCENT),
        ],
        meaning="Pollaczek and Khinchine's transform of the wait, in service times, is inverted for its tail $F$",
        solver=unlimited_percentile,
        inputs=[rho, cv, P_wait, S / c],
        where=UNLIMITED,
    ),
    Solved(
        W_99,
        [sp.Eq(P_wait * sp.Sum(rho**j * Q(j + 1, c * W_99 / (v * S)), (j, 0, b - 1)) / geometric_sum(rho, b), PERCENT)],
        meaning="Behind $j$ others, the wait is Erlang distributed, with the tail $Q$",
        solver=limited_percentile,
        inputs=[rho, b, P_wait, v * S / c],
    ),
]
