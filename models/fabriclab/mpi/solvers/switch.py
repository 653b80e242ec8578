"""The quickest allreduce on the hosts, and the size at which the switches overtake it."""

import numpy as np
import pandas as pd

from fabriclab.core.formulas import Sheet
from fabriclab.core.parameters import Numeric
from fabriclab.mpi.formulas import collectives
from fabriclab.mpi.formulas.collectives import P
from fabriclab.mpi.formulas.costs import INPUTS, Costs, m
from fabriclab.mpi.formulas.switch import SWITCH_INPUTS, T, in_the_switches
from fabriclab.mpi.inputs.algorithms import ON_HOSTS
from fabriclab.mpi.solvers import staggered_arrivals

SIZES = 2 ** np.arange(0, 32.1, 0.25)  # among which the crossover is sought


def on_hosts(regimes: pd.DataFrame | None, size: Numeric, ranks: Numeric, *costs: Numeric) -> Numeric:
    """The time of the quickest algorithm. The `costs` are the values of `INPUTS`."""
    machine = Costs(dict(zip(INPUTS, costs, strict=True)), regimes)
    finishes = (collectives.times("allreduce", name, False).finish for name in ON_HOSTS)
    return np.min(
        np.broadcast_arrays(*(collectives.evaluate(each, machine, size, ranks, 1) for each in finishes)), axis=0
    )


def on_folded_hosts(regimes: pd.DataFrame | None, size: float, ranks: float, *costs: float) -> float:
    """The same, rank by rank, since ranks beyond a power of two make their neighbours start late."""
    job = staggered_arrivals.Job(Costs(dict(zip(INPUTS, costs, strict=True)), regimes), size, 1)
    return min(staggered_arrivals.finish_times("allreduce", name, np.zeros(int(ranks)), job).max() for name in ON_HOSTS)


def crossover(regimes: pd.DataFrame | None, ranks: Numeric, *values: Numeric) -> Numeric:
    """The least size at which the switches win. The `values` are those of `INPUTS`, and then of `SWITCH_INPUTS`."""
    sizes = SIZES.reshape(-1, *[1] * max(map(np.ndim, (ranks, *values))))
    switch = Sheet(
        in_the_switches(), {m: sizes, P: ranks, **dict(zip(SWITCH_INPUTS, values[len(INPUTS) :], strict=True))}
    )[T]
    lead = on_hosts(regimes, sizes, ranks, *values[: len(INPUTS)]) - switch
    first = np.argmax(lead >= 0, axis=0)
    behind, ahead = (np.take_along_axis(lead, at[None], axis=0)[0] for at in (first - 1, first))
    between = SIZES[first - 1] + (SIZES[first] - SIZES[first - 1]) * behind / (behind - ahead)
    return np.select([ahead < 0, first == 0], [np.inf, 0], between)
