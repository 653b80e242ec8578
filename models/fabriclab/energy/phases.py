"""GPU kernels under one clock for the application, one a kernel, or one a phase."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import sympy as sp

from fabriclab.core.errors import FabriclabError, located, unknown
from fabriclab.core.formulas import Formula, Solved
from fabriclab.core.model import Model
from fabriclab.core.parameters import Numeric, choice, label, number, table
from fabriclab.core.simulation import Plan, Run
from fabriclab.core.traits import Evidence, Fitting, Metric
from fabriclab.energy.inputs import curves, programs
from fabriclab.energy.inputs.curves import Curve
from fabriclab.energy.simulator import Playback
from fabriclab.energy.solvers import Machine, Outcome, Problem

T, E, EDP, n, G, T_busy, E_busy, gap = sp.symbols("T E EDP n G T_busy E_busy gap")
tau, e, P_idle, w, f_0, f_min, f_mem, R, cv = sp.symbols("tau e P_idle w f_0 f_min f_mem R c_v")
WORK, COSTS = [f_0, f_min, f_mem, R], [w, tau, e, P_idle]
MOST_LAUNCHES = 200_000


class Workload(NamedTuple):
    """`times` and `powers` have a row for each of the `launches`, and a column for each of the `clocks`."""

    launches: pd.DataFrame
    graph: programs.Graph
    curves: dict[str, Curve]
    clocks: Numeric
    times: Numeric
    powers: Numeric


@cache
def _equations(objective: str, hidden: bool) -> dict[sp.Symbol, tuple[sp.Eq, str, list[Formula]]]:
    """For each symbol that comes of the plan: its equation, its meaning and the steps to it."""
    i, j, N, f, a, b, P_0, P_1, P_3, least = sp.symbols("i j N f a b P_0 P_1 P_3 bound")
    clock, end, changed, talk = map(sp.IndexedBase, ("f", "end", "x", "c"))
    t, P, largest, argmin, needs = sp.symbols("t_i P_i max argmin needs", cls=sp.Function)
    value, launches = {"energy": E, "time": T, "product": E * T}[objective], (i, 1, N)
    ready = largest(end[needs(i)]) + talk[i]
    start = largest(ready, end[i - 1] + tau * changed[i]) if hidden else ready + tau * changed[i]
    steps = [
        Formula(t(f), w * (a + b / f), "A launch's time, through the two nearest measured clocks"),
        Formula(P(f), P_0 + P_1 * f + P_3 * f**3, "Its power, fitted to all the measured clocks"),
        Formula(changed[i], 1 - sp.KroneckerDelta(clock[i], clock[i - 1]), "Whether its GPU changes clock before it"),
        Formula(end[i], start + t(clock[i]), "It needs the launch before it, those that it names, and its clock"),
        Formula(clock[j], argmin(value), "The clocks, among those that the policy allows"),
    ]
    equations = {
        T: (largest(end[i]), "The program ends with its last launch"),
        T_busy: (sp.Sum(t(clock[i]), launches), "The time in kernels"),
        E_busy: (sp.Sum(P(clock[i]) * t(clock[i]), launches), "The energy in kernels"),
        n: (sp.Sum(changed[i], launches), "The changes of clock"),
        G: (sp.Function("count")(sp.Symbol("ranks")), "The GPUs"),
        gap: (1 - least / value, "How much better the best plan could be"),
    }
    return {
        symbol: (sp.Eq(symbol, right, evaluate=False), meaning, steps * (symbol == T))
        for symbol, (right, meaning) in equations.items()
    }


class ClockPhases(Model):
    """The time and energy of GPU kernels under one clock for the application, one a kernel, or one a phase."""

    sweep: Any = table(None, "Each kernel's time and energy against clock; none is a V100's", curves.load_sweep)
    program: Any = choice(
        "sequence",
        "The sweep's kernels in turn, the same on a ring of four unequal ranks, or a table of launches",
        programs.NAMED,
        programs.load_program,
    )
    policy: str = choice("phase", "One clock for the application, a kernel or a phase", ["app", "kernel", "phase"])
    objective: str = choice("energy", "What the clocks minimise", ["energy", "time", "product"])
    switch_time: Numeric = number("20 ms", "Time for a change of clock; unconfirmed", tau, "s", span=(1e-4, 1))
    switch_energy: Numeric = number(0, "A change's energy, beyond the idle power", e, "J", span=(0, 10))
    hide_switches: bool = choice(False, "Whether a change overlaps the communication and waiting before a kernel")
    idle_power: Numeric = number(40, "Of a GPU between kernels; unconfirmed", P_idle, "W", span=(0, 100))
    scale: Numeric = number(1, "Multiplies the work of every launch", w, positive=True, span=(1e-3, 10))
    repeats: Numeric = number(1, "Rounds of the program", R, whole=True, at_least=1, at_most=1e5, span=(1, 16))
    jitter: Numeric = number(
        0.01, "A launch's standard deviation over its mean time; only simulated", cv, at_most=2, span=(0, 0.5)
    )
    kernel: str | None = label(None, "Run this kernel alone, in place of the program")
    core_mhz: Numeric = number(
        None, "Hold this clock, in place of the policy", f_0, positive=True, at_most=1e5, span=(500, 1500)
    )
    lowest_mhz: Numeric = number(
        495, "Leave out the runs below this clock, where a V100's are erratic", f_min, at_most=1e5, span=(0, 1500)
    )
    gpu: str | None = label(None, "Which GPU, if the sweep holds several")
    memory_mhz: Numeric = number(
        None, "Which of the sweep's memory clocks; none is the highest", f_mem, positive=True, span=(400, 1600)
    )

    metrics = (
        Metric("energy", "Drawn by all GPUs until the program ends", E, "J", tolerance=0.08),
        Metric("time", "Until the program ends", T, "s", tolerance=0.02),
        Metric("energy_delay", "Their product", EDP, "J s", tolerance=0.1),
        Metric("switches", "Changes of clock", n),
        Metric(
            "plan_gap",
            "The most by which another plan of this policy could be better",
            gap,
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
        return {f_0: 0, f_mem: 0} | super().givens()

    def check(self) -> None:
        given = self.givens()
        for lowest, memory in np.unique(np.reshape(np.broadcast_arrays(given[f_min], given[f_mem]), (2, -1)), axis=1).T:
            program, kernels = self._inputs(lowest, memory)
            low, high = curves.shared_clocks(kernels)[[0, -1]]
            if self.core_mhz is not None and np.any((self.core_mhz < low) | (self.core_mhz > high)):
                raise FabriclabError(
                    f"core_mhz must be from {low:g} to {high:g}, the clocks that the sweep covers from lowest_mhz up"
                )
            if (count := len(program) * np.max(self.repeats)) > MOST_LAUNCHES:
                raise FabriclabError(f"the program has {count:.0f} launches in all, and the limit is {MOST_LAUNCHES}")

    def formulas(self) -> Iterable[Formula]:
        workload = cache(self._workload)

        @cache
        def values(*knobs: float) -> dict[sp.Symbol, float]:
            problem, outcome, bound = self._solve(workload(*knobs[: len(WORK)]), *knobs[len(WORK) :])
            at = np.arange(len(outcome.clocks)), outcome.clocks
            return {
                T: outcome.time,
                T_busy: problem.times[at].sum(),
                E_busy: problem.energies[at].sum(),
                n: outcome.changes.sum(),
                G: problem.gpus,
                gap: round(max(1 - bound / outcome.value(self.objective), 0), 6),
            }

        for symbol, (equation, meaning, steps) in _equations(self.objective, self.hide_switches).items():
            solver = np.vectorize(lambda *knobs, symbol=symbol: values(*knobs)[symbol], [float])
            yield Solved(symbol, [equation], meaning, solver, WORK + COSTS, steps)
        yield Formula(E, E_busy + P_idle * (G * T - T_busy) + n * e, "Outside its kernels, a GPU idles")
        yield Formula(EDP, E * T, "The energy-delay product")

    def caveats(self) -> Iterable[tuple[Numeric, str]]:
        several = self.kernel is None and self._program(["any"])["rank"].nunique() > 1
        yield several & (self.jitter > 0.03), "ranks wait for the unluckiest of their neighbours; simulate for the time"

    def tabulate(self) -> dict[str, pd.DataFrame]:
        launches, kernels, problem, outcome = self._at_a_point()
        at = np.arange(len(launches)), outcome.clocks
        plan = _timeline(launches, outcome.ends - problem.times[at], outcome.ends, problem.energies[at])
        phases = plan.groupby(["rank", "phase", "core_mhz"], as_index=False).agg(
            launches=("kernel", "size"), start=("start", "min"), end=("end", "max"), energy=("energy", "sum")
        )
        clocks = curves.shared_clocks(kernels)
        rows = {
            name: pd.DataFrame({"core_mhz": clocks, "time": curve.time(clocks), "power": curve.power(clocks)})
            for name, curve in kernels.items()
        }
        fitted = pd.concat(rows, names=["kernel"]).reset_index("kernel").reset_index(drop=True)
        return {"phases": phases, "plan": plan, "curves": fitted.assign(energy=fitted["time"] * fitted["power"])}

    def plan(self, length: int | None) -> Plan:
        if length is not None:
            raise FabriclabError("length: a program runs to its end; set repeats or replications instead")
        count = len(self._inputs(self.lowest_mhz, self.memory_mhz)[0]) * self.repeats
        return Plan(count, events=3 * count, memory=500 * count, replications=10 if self.jitter else 1)

    def play(self, run: Run) -> Mapping[str, float]:
        launches, kernels, problem, _ = self._at_a_point()
        clocks, times, powers = launches["core_mhz"].to_numpy(), *np.empty((2, len(launches)))
        for name, rows in launches.groupby("kernel").indices.items():
            curve = kernels[name]
            times[rows] = np.interp(clocks[rows], curve.measured, curve.times)
            powers[rows] = np.interp(clocks[rows], curve.measured, curve.powers)
        spread = np.sqrt(np.log1p(self.jitter**2))
        times *= self.scale * launches["scale"].to_numpy() * run.rng.lognormal(-(spread**2) / 2, spread, len(times))
        played = Playback(problem.graph, clocks, times, powers, problem.machine)
        played.play(run)
        run.tables["plan"] = _timeline(launches, played.starts, played.ends, times * powers)
        time, energy = played.ends.max(), played.energy
        return {"energy": energy, "time": time, "energy_delay": energy * time, "switches": played.changes}

    def _program(self, kernels: list[str]) -> pd.DataFrame:
        if self.kernel is not None:
            return programs.example("sequence", [self.kernel])
        return programs.example(self.program, kernels) if isinstance(self.program, str) else self.program

    def _inputs(self, lowest: float, memory: float | None) -> tuple[pd.DataFrame, dict[str, Curve]]:
        """The program, and the curve of each kernel in it."""
        sweep = curves.of_one_gpu(curves.v100() if self.sweep is None else self.sweep, self.gpu, memory or None)
        rows = sweep.groupby("kernel", sort=False).indices
        program, kernels = self._program(list(rows)), {}
        runs = sweep[["core_mhz", "kernel_time_s", "energy_j"]].to_numpy(float)
        for name, line in program.drop_duplicates("kernel")[["kernel", "line"]].itertuples(index=False):
            if name not in rows:
                with located("" if self.kernel is not None else f"program: line {line}"):
                    raise unknown("kernel", name, rows)
            own = runs[rows[name]]
            if own[:, 0].max() < lowest:
                raise FabriclabError(f"{name} has no run from {lowest:g} MHz up; lower lowest_mhz")
            kernels[name] = Curve(*own[own[:, 0] >= lowest].T)
        return program, kernels

    def _workload(self, held: float, lowest: float, memory: float, repeats: float) -> Workload:
        program, kernels = self._inputs(lowest, memory)
        launches, graph = programs.unrolled(program, round(repeats))
        clocks = np.array([held], float) if held else curves.shared_clocks(kernels)
        laws = np.array([(each.time(clocks), each.power(clocks)) for each in kernels.values()])
        times, powers = laws[pd.Index(kernels).get_indexer(launches["kernel"])].swapaxes(0, 1)
        return Workload(launches, graph, kernels, clocks, times * launches["scale"].to_numpy(float)[:, None], powers)

    def _solve(
        self, work: Workload, scale: float, time: float, energy: float, idle: float
    ) -> tuple[Problem, Outcome, float]:
        """The policy's plan, and a bound on its objective."""
        machine = Machine(float(time), float(energy), float(idle), self.hide_switches)
        problem = Problem(work.graph, scale * work.times, scale * work.times * work.powers, machine)
        if self.policy == "phase":
            return problem, *problem.phases(self.objective)
        outcome = (problem.own_clocks if self.policy == "kernel" else problem.one_clock)(self.objective)
        return problem, outcome, outcome.value(self.objective)

    def _at_a_point(self) -> tuple[pd.DataFrame, dict[str, Curve], Problem, Outcome]:
        """The launches with their clocks and phases, and what lies behind them."""
        given = self._givens_at_a_point()
        work = self._workload(*(given[symbol] for symbol in WORK))
        problem, outcome, _ = self._solve(work, *(given[symbol] for symbol in COSTS))
        phase = pd.Series(outcome.changes).groupby(work.launches["rank"]).cumsum()
        return work.launches.assign(core_mhz=work.clocks[outcome.clocks], phase=phase), work.curves, problem, outcome


def _timeline(launches: pd.DataFrame, starts: Numeric, ends: Numeric, energies: Numeric) -> pd.DataFrame:
    plan = launches[["rank", "name", "kernel", "phase", "core_mhz"]].assign(start=starts, end=ends, energy=energies)
    return plan.sort_values("rank", kind="stable", ignore_index=True)
