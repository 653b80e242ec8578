"""A plan: the clock at which each launch of a program runs, and the GPUs that follow it."""

from typing import Literal, NamedTuple

import pandas as pd

from fabriclab.core.parameters import Array
from fabriclab.energy.inputs.curves import Curve
from fabriclab.energy.inputs.programs import Graph

Policy = Literal["app", "kernel", "phase"]
Objective = Literal["energy", "time", "product"]


class Machine(NamedTuple):
    """What a change of clock costs, and what a GPU draws between kernels."""

    switch_time: float
    switch_energy: float
    idle_power: float
    hide_switches: bool  # whether a change overlaps communication and waiting


class ClockPlan(NamedTuple):
    """The solvers choose it, and the simulator follows it. It holds no predicted time or energy."""

    launches: pd.DataFrame  # the program's rows in an order in which they can run, with `core_mhz` and `phase`
    graph: Graph
    curves: dict[str, Curve]
    scale: float  # multiplies the work of every launch
    machine: Machine

    def timeline(self, starts: Array, ends: Array, energies: Array) -> pd.DataFrame:
        """The launches of each rank in turn, with when they ran and the energy that they drew."""
        launches = self.launches[["rank", "name", "kernel", "phase", "core_mhz"]]
        table = launches.assign(start=starts, end=ends, energy=energies)
        return table.sort_values("rank", kind="stable", ignore_index=True)
