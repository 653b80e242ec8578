"""A synchronised burst on a mesh, as in a timestep of molecular dynamics, and how to pace it."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import sympy as sp

from fabriclab.core.errors import FabriclabError, located
from fabriclab.core.formulas import Formula, Solved, equation
from fabriclab.core.parameters import Numeric, choice, number
from fabriclab.core.simulation import Plan, Run
from fabriclab.core.traits import Evidence, Fitting, Metric
from fabriclab.mesh.base import ROUTER_ASSUMPTIONS, MeshModel
from fabriclab.mesh.formulas import burst as f
from fabriclab.mesh.formulas.channel import B, L, R, V
from fabriclab.mesh.inputs import schedules
from fabriclab.mesh.inputs.grid import channel_table
from fabriclab.mesh.inputs.traffic import BURST_PATTERNS
from fabriclab.mesh.simulator import burst as burst_simulator
from fabriclab.mesh.simulator.burst import Step
from fabriclab.mesh.solvers import flows
from fabriclab.readers.matrix import load_matrix

N_steps, N_period, t = sp.symbols("N_steps N_period t")
_ADAPTIVE_STEPS = 60


class MeshBurst(MeshModel):
    """When a burst from every core of a mesh ends, under a fixed or an adaptive stride."""

    traffic: Any = choice(
        "uniform", "Who sends to whom; md_exchange is a row multicast, then a column one", BURST_PATTERNS, load_matrix
    )
    packet_flits: Numeric = number(
        1, "Flits in a packet", L, "flits", whole=True, at_least=1, at_most=1e6, span=(1, 32)
    )
    packets_per_node: Numeric = number(
        64, "Packets that a core sends in a step", f.n_step, whole=True, at_least=1, at_most=1e9
    )
    stride: Numeric = number(
        1, "Least time between a core's packets", f.stride, "cycles", whole=True, at_least=1, at_most=1e9, span=(1, 32)
    )
    injection: str = choice(
        "static",
        "The stride as given, found by each core, the best for the whole run, or the best for each step",
        ["static", "adaptive", "best_static", "hindsight"],
    )
    schedule: Any = choice(
        "steady",
        "drift: the packets swing from half to double. jumps: tornado, neighbor, bitcomp and halo in turn",
        schedules.NAMED,
        schedules.load_schedule,
    )
    period: Numeric = number(
        50, "Steps between jumps; a quarter of a drift", N_period, whole=True, at_least=1, at_most=1e4, span=(10, 200)
    )
    timesteps: Numeric = number(
        None,
        "Steps to run; none is one round of the schedule, and 60 or more if adaptive",
        N_steps,
        whole=True,
        at_least=1,
        at_most=1e6,
        span=(1, 1000),
    )

    metrics = (
        Metric("finish_cycle", "When the last packet is delivered", f.T, "cycles", tolerance=0.2),
        Metric(
            "latency_p99",
            "99th percentile of the time from leaving a core to delivery",
            f.T_99,
            "cycles",
            tolerance=0.5,
        ),
        Metric(
            "stall_cycles",
            "Time for which the mean core lacks a credit",
            f.stalls,
            "cycles",
            tolerance=0.5,
            negligible=f.T / 5,
        ),
        Metric("peak_queue", "The most that any router holds", f.peak, "flits", tolerance=0.5, negligible=V * B / 2),
        Metric("best_stride", "The static stride that finishes soonest", f.best, "cycles", simulated=False),
        Metric("link_bound", "The busiest channel's sending time", f.T_link, "cycles", simulated=False),
    )
    assumptions = (
        *ROUTER_ASSUMPTIONS,
        "All packets exist at cycle 0, and each step starts on an empty mesh.",
        "Over several timesteps the metrics are means, without the first ten steps, or the first half if that is less.",
        "Our reading of a multicast: each flit is a wavelet, which advances once every branch has a credit. A core "
        "starts its column stage when it has its whole row segment.",
        "The closed forms of the tail, the stalls and the queue are good to a factor of two at best.",
    )
    evidence = Evidence(
        "outside simulator",
        "The simulator's unpaced bursts match BookSim 2 to the cycle. Pacing and multicast are checked against our own "
        "simulation only, and nothing was measured on a wafer.",
    )
    usual_axis = "stride"
    fitting = Fitting(free=["router_delay"], guess=lambda rows: {"router_delay": [1, 2, 4, 8]})

    def check(self) -> None:
        super().check()
        if isinstance(self.schedule, pd.DataFrame) and "traffic" in self.schedule:
            with located("schedule"):
                for traffic in self.schedule["traffic"]:
                    self._check_traffic(traffic)

    def formulas(self) -> Iterable[Formula]:
        if not self._is_steady:
            return [*map(self._over_steps, self.metrics)]
        return [*(f.EXCHANGE if self._is_exchange else f.unicast(self._pointwise)), *f.common(self.injection)]

    def caveats(self) -> Iterable[tuple[Numeric, str]]:
        if not self._is_steady:
            yield (
                True,
                "some steps may jam, and the search after each change is not counted; simulate to compare policies",
            )
            return
        sheet = self.predict().sheet
        jammed = (sheet[f.used] < sheet[f.sigma_paced]) & (sheet[f.sigma_jam] > sheet[f.sigma_paced])
        if self._is_exchange:
            short = self.virtual_channels * self.buffer_flits < sheet[R]
            yield short, "a multicast that is short of credits can take twice as long as this"
        yield jammed, "the stride is too short; a jam's length can be off by a third"

    def tabulate(self) -> dict[str, pd.DataFrame]:
        if not self._is_steady or self._is_exchange:
            return {}
        network, traffic = self.chip()
        flits = flows.loads(traffic) * self.packets_per_node * self.packet_flits
        return {"channels": channel_table(network.width, network.height, load=flits / self.predict().finish_cycle)}

    def plan(self, length: int | None) -> Plan:
        if length is not None:
            raise FabriclabError(
                "length: a burst runs to its end; set timesteps or replications for a narrower interval"
            )
        return burst_simulator.plan(self._steps(), self.injection, self.stride)

    def play(self, run: Run) -> Mapping[str, float]:
        return burst_simulator.play(run, self._steps(), self.injection, self.stride)

    @property
    def _is_steady(self) -> bool:
        return isinstance(self.schedule, str) and self.schedule == "steady"

    @property
    def _is_exchange(self) -> bool:
        return isinstance(self.traffic, str) and self.traffic == "md_exchange"

    def _changes(self) -> list[schedules.Changes]:
        phases = schedules.one_round(self.schedule, self.period, self.packets_per_node)
        least = _ADAPTIVE_STEPS if self.injection == "adaptive" else 1
        return schedules.unrolled(phases, self.timesteps or max(least, sum(length for length, _ in phases)))

    def _steps(self) -> list[Step]:
        changes = self._changes()
        models = {each: self.replace(**dict(each)) for each in set(changes)}
        steps = {each: Step(*model.chip(), model.packets_per_node) for each, model in models.items()}
        return [steps[each] for each in changes]

    def _over_steps(self, metric: Metric) -> Formula:
        def solver() -> Numeric:
            return np.reshape([point._mean(metric.name) for point in self.points()], self.array_shape)

        if metric.symbol == f.best:
            value = sp.Function("argmin_s")(sp.Sum(sp.Indexed(f.T, t), (t, 1, N_steps)))
        else:
            value = sp.Sum(sp.Indexed(metric.symbol, t), (t, 1, N_steps)) / N_steps
        equations = equation(metric.symbol, value)
        return Solved(metric.symbol, equations, f"{metric.meaning}, from each step as a steady burst", solver, [])

    def _mean(self, name: str) -> float:
        changes = self._changes()
        weights = Counter(changes[schedules.settling(len(changes)) :])
        phases = [self.replace(schedule="steady", **dict(each)) for each in weights]
        mean = partial(np.average, axis=0, weights=list(weights.values()))
        if name == "best_stride" or self.injection == "best_static":
            strides = np.unique([1, *(each.predict().best_stride for each in phases)])
            finishes = [each.replace(injection="static", stride=strides).predict().finish_cycle for each in phases]
            best = strides[np.argmin(mean(finishes))]
            if name == "best_stride":
                return float(best)
            phases = [each.replace(injection="static", stride=best) for each in phases]
        return float(mean([each.predict()[name] for each in phases]))
