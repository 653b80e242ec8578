"""A synchronised burst on a mesh, as in a timestep of molecular dynamics, and how to pace it."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import partial
from typing import get_args

import numpy as np
import pandas as pd

from fabriclab.core.errors import FabriclabError, located
from fabriclab.core.fields import choice, number
from fabriclab.core.formulas import Formula, Solved
from fabriclab.core.parameters import Numeric
from fabriclab.core.simulation import Plan, Run
from fabriclab.core.traits import Evidence, Fitting, Metric
from fabriclab.mesh.base import ROUTER_ASSUMPTIONS, ROUTER_SOURCES, MeshModel
from fabriclab.mesh.formulas import burst as f
from fabriclab.mesh.formulas.channel import B, L, R, V
from fabriclab.mesh.inputs import schedules
from fabriclab.mesh.inputs.controller import Injection
from fabriclab.mesh.inputs.grid import channel_table
from fabriclab.mesh.inputs.traffic import BURST_PATTERNS, BurstPattern
from fabriclab.mesh.simulator import burst as burst_simulator
from fabriclab.mesh.simulator.burst import Step
from fabriclab.mesh.solvers import flows, pattern, waiting_time
from fabriclab.readers.matrix import load_matrix

_ADAPTIVE_STEPS = 60  # enough for the controller to settle


class MeshBurst(MeshModel):
    """When a burst from every core of a mesh ends, under a fixed or an adaptive stride."""

    traffic: BurstPattern | pd.DataFrame = choice(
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
    injection: Injection = choice(
        "static",
        "How the stride is chosen: as given (static), by each core as it runs (adaptive), the best for the whole "
        "run (best_static), or the best for each step (hindsight)",
        get_args(Injection),
    )
    schedule: schedules.Schedule | pd.DataFrame = choice(
        "steady",
        "How the load changes between steps. With drift the packets swing from half to double, and with jumps "
        "the traffic is tornado, neighbor, bitcomp and halo in turn",
        schedules.NAMED,
        schedules.load_schedule,
    )
    period: Numeric = number(
        50,
        "Steps between jumps, or in a quarter of a drift's cycle",
        f.N_period,
        whole=True,
        at_least=1,
        at_most=1e4,
        span=(10, 200),
    )
    timesteps: Numeric | None = number(
        None,
        "Steps to run; by default one round of the schedule, and 60 or more if adaptive",
        f.N_steps,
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
        Metric(
            "peak_queue", "The most flits that any router holds", f.peak, "flits", tolerance=0.5, negligible=V * B / 2
        ),
        Metric("best_stride", "The static stride that finishes soonest", f.best, "cycles", simulated=False),
        Metric("link_bound", "The busiest channel's sending time", f.T_link, "cycles", simulated=False),
    )
    assumptions = (
        *ROUTER_ASSUMPTIONS,
        "All packets exist at cycle 0, and each step starts on an empty mesh.",
        "Over several timesteps the metrics are means, without the first ten steps, or the first half if that is less.",
        "Our reading of a multicast: each flit is a wavelet, which advances once every branch has a credit. A core "
        "starts its column stage when it has its whole row segment.",
        "The formulas for the tail, the stalls and the queue are good to a factor of two at best.",
    )
    evidence = Evidence(
        "outside simulator",
        "The simulator's unpaced bursts match BookSim 2 to the cycle. Pacing and multicast are checked against our own "
        "simulation only, and nothing was measured on a wafer.",
    )
    sources = ROUTER_SOURCES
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
        if self._is_exchange:
            return [*f.EXCHANGE, *f.from_paces(self.injection)]
        saturation_load = self._for_each_chip(waiting_time.saturation_load)
        return [*f.unicast(self._of_pattern, saturation_load), *f.from_paces(self.injection)]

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
        return burst_simulator.plan(self._steps(), self.injection, int(self.stride))

    def play(self, run: Run) -> Mapping[str, float]:
        return burst_simulator.play(run, self._steps(), self.injection, int(self.stride))

    @property
    def _is_steady(self) -> bool:
        return isinstance(self.schedule, str) and self.schedule == "steady"

    @property
    def _is_exchange(self) -> bool:
        return isinstance(self.traffic, str) and self.traffic == "md_exchange"

    def _changes(self) -> list[schedules.Changes]:
        phases = schedules.one_round(self.schedule, int(self.period), float(self.packets_per_node))
        least = _ADAPTIVE_STEPS if self.injection == "adaptive" else 1
        return schedules.unrolled(phases, int(self.timesteps or max(least, sum(length for length, _ in phases))))

    def _steps(self) -> list[Step]:
        changes = self._changes()
        models = {each: self.replace(**dict(each)) for each in set(changes)}
        steps = {each: Step(*model.chip(), int(model.packets_per_node)) for each, model in models.items()}
        return [steps[each] for each in changes]

    def _of_pattern(self, field: str) -> f.Solver:
        return self._for_each_chip(lambda _, traffic: getattr(pattern.summary(traffic), field))

    def _over_steps(self, metric: Metric) -> Formula:
        """A metric under a schedule that changes."""

        def solver() -> Numeric:
            return np.reshape([point._mean(metric.name) for point in self.points()], self.array_shape)

        if metric.symbol == f.best:
            meaning = "Of 1 and each timestep's own best stride, this is the one with the least mean finish"
        else:
            meaning = f"Each timestep is predicted as a steady burst, and this is the mean of their `{metric.name}`"
        return Solved(metric.symbol, (), meaning, solver=solver)

    def _mean(self, name: str) -> float:
        """A metric's mean over the timesteps that count, at a single point."""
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
