"""The 99th percentile of the wait, where no formula gives it outright."""

import numpy as np
from scipy.optimize.elementwise import find_root
from scipy.special import bdtrc, expm1, gammaincc, log1p

from fabriclab.core.parameters import Numeric
from fabriclab.core.queueing import erlang_b, poisson_pmf

# Abate and Whitt's Euler inversion (ORSA Journal on Computing 7, 1995): the damping, and each term's weight.
_DAMPING, _PLAIN_TERMS, _AVERAGED_TERMS = 18.4, 40, 12
_WEIGHTS = np.concatenate([[0.5], np.ones(_PLAIN_TERMS), bdtrc(np.arange(_AVERAGED_TERMS), _AVERAGED_TERMS, 0.5)])


def _percentile(root: Numeric) -> Numeric:
    """A tail that is under 1% at the very start of the bracket has its percentile at 0."""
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
    """Several servers are taken as one that is so many times faster, for those who must wait."""
    mean = (1 + cv**2) / (2 * (1 - load))
    root = find_root(
        lambda time, load, cv, waiting: waiting * _gamma_service_tail(time, load, cv) - 0.01,
        (1e-9, 20 * mean),
        args=(load, cv, waiting),
        tolerances={"xrtol": 1e-7},
    )
    return _percentile(root) * time_unit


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
    root = find_root(
        lambda time, load, places, waiting: waiting * _erlang_mixture_tail(time, load, places) - 0.01,
        (1e-9, places + 5 * np.sqrt(places) + 10),
        args=(load, places, waiting),
        tolerances={"xrtol": 1e-9},
    )
    return _percentile(root) * time_unit
