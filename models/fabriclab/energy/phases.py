"""GPU kernels under one clock for the application, one a kernel, or one a phase."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import get_args

import numpy as np
import pandas as pd
import sympy as sp

from fabriclab.core.errors import FabriclabError
from fabriclab.core.fields import choice, label, number, table
from fabriclab.core.formulas import Formula
from fabriclab.core.model import Model
from fabriclab.core.parameters import Numeric
from fabriclab.core.pointwise import POINT, at_points, numbering
from fabriclab.core.simulation import Plan, Run
from fabriclab.core.traits import Evidence, Fitting, Metric
from fabriclab.energy import formulas as f
from fabriclab.energy import simulator, solvers
from fabriclab.energy.inputs import curves, programs
from fabriclab.energy.inputs.curves import Curve
from fabriclab.energy.inputs.plans import Machine, Objective, Policy

MOST_LAUNCHES = 200_000
_EVENTS_A_LAUNCH = 3
_BYTES_A_LAUNCH = 500
_LARGE_JITTER = 0.03


class ClockPhases(Model):
    """The time and energy of GPU kernels under one clock for the application, one a kernel, or one a phase."""

    sweep: pd.DataFrame | None = table(
        None, "Each kernel's time and energy against the clock; by default, a V100's", curves.load_sweep
    )
    program: str | pd.DataFrame = choice(
        "sequence",
        "The sweep's kernels in turn, the same on a ring of four unequal ranks, or a table of launches",
        programs.NAMED,
        programs.load_program,
    )
    policy: Policy = choice(
        "phase", "Whether a clock is chosen for the whole application, each kernel or each phase", get_args(Policy)
    )
    objective: Objective = choice("energy", "What the clocks minimise", get_args(Objective))
    switch_time: Numeric = number(
        "20 ms", "Time for a change of clock; the default is unconfirmed", f.tau, "s", span=(1e-4, 1)
    )
    switch_energy: Numeric = number(0, "A change's energy, beyond the idle power", f.e, "J", span=(0, 10))
    hide_switches: bool = choice(False, "Whether a change overlaps the communication and waiting before a kernel")
    idle_power: Numeric = number(
        40, "A GPU's power between kernels; the default is unconfirmed", f.P_idle, "W", span=(0, 100)
    )
    scale: Numeric = number(1, "Multiplies the work of every launch", f.w, positive=True, span=(1e-3, 10))
    repeats: Numeric = number(
        1, "How many times the program runs in a row", f.R, whole=True, at_least=1, at_most=1e5, span=(1, 16)
    )
    jitter: Numeric = number(
        0.01,
        "The standard deviation of a launch's time over its mean; only the simulation uses it",
        f.cv,
        at_most=2,
        span=(0, 0.5),
    )
    kernel: str | None = label(None, "Run this kernel alone, in place of the program")
    core_mhz: Numeric = number(
        None, "Hold this clock, in place of the policy", f.f_0, positive=True, at_most=1e5, span=(500, 1500)
    )
    lowest_mhz: Numeric = number(
        495, "Leave out the runs below this clock, where a V100's are erratic", f.f_min, at_most=1e5, span=(0, 1500)
    )
    gpu: str | None = label(None, "Which GPU, if the sweep holds several")
    memory_mhz: Numeric = number(
        None,
        "Which of the sweep's memory clocks to use; by default, the highest",
        f.f_mem,
        positive=True,
        span=(400, 1600),
    )

    metrics = (
        Metric("energy", "Energy drawn by all GPUs until the program ends", f.E, "J", tolerance=0.08),
        Metric("time", "Time until the program ends", f.T, "s", tolerance=0.02),
        Metric("energy_delay", "Energy times time", f.EDP, "J s", tolerance=0.1),
        Metric("switches", "Changes of clock", f.n),
        Metric(
            "plan_gap",
            "The most by which another plan of this policy could be better",
            f.gap,
            share=True,
            simulated=False,
        ),
    )
    assumptions = (
        "Each GPU runs its kernels one at a time, in the program's order. Its first clock costs nothing to set.",
        "A kernel's time and power depend on its own clock alone, and not on heat or on what ran before.",
        "A change of clock stalls the GPU at its idle power. The hosts' and the network's energy is not counted.",
        "The simulation follows the same plan, but on the meter's own readings and with jitter.",
    )
    evidence = Evidence(
        "hardware",
        "A kernel's time and energy are checked on clocks left out of a V100's sweep. The cost of a change, and whole "
        "programs, are checked against our own simulation only.",
    )
    usual_axis = "switch_time"
    fitting = Fitting(
        free=["switch_time"],
        guess=lambda rows: {"switch_time": [1e-3, 1e-2, 1e-1]},
        fixed_because={"idle_power": "read it from the meter while the GPU does nothing"},
    )

    def givens(self) -> dict[sp.Symbol, Numeric]:
        return super().givens() | {POINT: numbering(self)}

    def check(self) -> None:
        pairs = np.broadcast_arrays(self.lowest_mhz, 0 if self.memory_mhz is None else self.memory_mhz)
        for lowest, memory in np.unique(np.reshape(pairs, (2, -1)), axis=1).T:
            program, kernels = self._program_and_curves(lowest, memory)
            low, high = curves.shared_clocks(kernels)[[0, -1]]
            if self.core_mhz is not None and np.any((self.core_mhz < low) | (self.core_mhz > high)):
                raise FabriclabError(
                    f"core_mhz must be from {low:g} to {high:g}, the clocks that the sweep covers from lowest_mhz up"
                )
            if (count := len(program) * np.max(self.repeats)) > MOST_LAUNCHES:
                raise FabriclabError(f"the program has {count:.0f} launches in all, and the limit is {MOST_LAUNCHES}")

    def formulas(self) -> Iterable[Formula]:
        workload = cache(self._workload)  # points that differ only in their costs share one
        solver_of = at_points(self, lambda point: point._solution(workload).values())
        return [*solvers.solved_formulas(solver_of, self.hide_switches), *f.TOTALS]

    def caveats(self) -> Iterable[tuple[Numeric, str]]:
        several_ranks = self.kernel is None and self._program(["any"])["rank"].nunique() > 1
        yield (
            several_ranks & (self.jitter > _LARGE_JITTER),
            "ranks wait for the unluckiest of their neighbours; simulate for the time",
        )

    def tabulate(self) -> dict[str, pd.DataFrame]:
        self._givens_at_a_point()
        return self._solution(self._workload).tables()

    def plan(self, length: int | None) -> Plan:
        if length is not None:
            raise FabriclabError("length: a program runs to its end; set repeats or replications instead")
        program, _ = self._program_and_curves(float(self.lowest_mhz), float(self.memory_mhz or 0))
        count = len(program) * int(self.repeats)
        return Plan(count, _EVENTS_A_LAUNCH * count, _BYTES_A_LAUNCH * count, replications=10 if self.jitter else 1)

    def play(self, run: Run) -> Mapping[str, float]:
        return simulator.play(self._solution(self._workload).plan(), float(self.jitter), run)

    def _program(self, kernels: list[str]) -> pd.DataFrame:
        if self.kernel is not None:
            return programs.example("sequence", [self.kernel])
        return programs.example(self.program, kernels) if isinstance(self.program, str) else self.program

    def _program_and_curves(self, lowest_mhz: float, memory_mhz: float) -> tuple[pd.DataFrame, dict[str, Curve]]:
        """A `memory_mhz` of 0 stands for the sweep's highest."""
        sweep = curves.of_one_gpu(curves.v100() if self.sweep is None else self.sweep, self.gpu, memory_mhz or None)
        program = self._program(list(sweep["kernel"].unique()))
        return program, curves.of_kernels(sweep, program, lowest_mhz, name_lines=self.kernel is None)

    def _workload(
        self, core_mhz: float | None, lowest_mhz: float, memory_mhz: float, repeats: float
    ) -> solvers.Workload:
        return solvers.workload(*self._program_and_curves(lowest_mhz, memory_mhz), round(repeats), core_mhz)

    def _solution(self, workload: Callable[..., solvers.Workload]) -> solvers.Solution:
        """The policy's clocks at a single point. `workload` is `_workload`, or a cached copy of it."""
        work = workload(self.core_mhz, self.lowest_mhz, self.memory_mhz or 0, self.repeats)
        machine = Machine(
            float(self.switch_time), float(self.switch_energy), float(self.idle_power), self.hide_switches
        )
        return solvers.Solution(work, float(self.scale), machine, self.policy, self.objective)
