"""Molecular dynamics on a wafer, with an atom a core."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import sympy as sp

from fabriclab.core.errors import FabriclabError
from fabriclab.core.formulas import Formula
from fabriclab.core.model import Model
from fabriclab.core.parameters import Numeric, choice, number
from fabriclab.core.simulation import Plan, Run
from fabriclab.core.traits import Evidence, Fitting, Metric
from fabriclab.mesh.burst import MeshBurst
from fabriclab.mesh.inputs.controller import PROBE_EVERY

N, r, n_i, n_x, n_step, dt, f, s, V, B, D, pace = sp.symbols("N r n_i n_x n_step Delta_t f s V B D s^*")
c_c, c_i, c_0, k, n_c, C_paced, C_jam, reach = sp.symbols("c_c c_i c_0 k n_c C_paced C_jam rho")
T, T_x, T_c, rate, steps = sp.symbols("T T_x T_c R X")
_WHOLE_UP_TO = 48  # the side of the largest mesh that is simulated whole


@cache
def _formulas(injection: str) -> list[Formula]:
    if injection == "static":
        stride, share, when = s, sp.S.One, "At a stride below $s^*$"
    else:
        stride, share = sp.floor(4 * pace / 5), sp.Rational(1, PROBE_EVERY)
        when = f"In the one step of {PROBE_EVERY} that tries a shorter stride,"
    backlog, beyond = n_step * (2 * r + 1) * sp.sqrt(1 - stride / pace), k - 2 * r
    return [
        Formula(n_c, (2 * r + 1) ** 2 - 1, "The candidates: an atom hears from every core in a square"),
        Formula(T_c, (c_c * n_c + c_i * n_i + c_0) / f, "It tests each, and interacts with those within the cutoff"),
        Formula(reach, (r * backlog / (5.6 * V * B)) ** 3, "How many routers a jam backs up; empirical"),
        Formula(
            C_jam,
            0.8 * share * n_step * (2 * r + 2) * beyond * reach / (beyond + reach),
            f"{when} the sinks fall behind, and the cores in the jam send in turn; empirical",
            where=stride < pace,
        ),
        Formula(C_jam, 0, "Paced packets meet no jam"),
        Formula(T_x, n_x * (C_paced + C_jam) / f, "Each exchange takes a paced `MeshBurst`'s cycles, and the jam's"),
        Formula(T, T_x + T_c, "A core computes once it has heard from all"),
        Formula(steps, 1 / T, "Steps a second"),
        Formula(rate, 86400 * 10**9 * dt / T, "Simulated nanoseconds a day"),
    ]


class WaferTimestep(Model):
    """A timestep of molecular dynamics on a wafer, with an atom a core. The defaults are tantalum on a WSE-2."""

    atoms: Numeric = number(
        800_000, "Atoms, on a square of as many cores", N, whole=True, at_least=9, at_most=1414**2, span=(1e3, 1e6)
    )
    halo_radius: Numeric = number(
        4, "An atom's neighbours lie within so many cores", r, whole=True, at_least=1, at_most=100, span=(1, 8)
    )
    interactions: Numeric = number(14, "Neighbours within the cutoff", n_i, span=(0, 80))
    timestep: Numeric = number("2 fs", "Simulated time a step", dt, "s", positive=True, span=(5e-16, 5e-15))
    clock: Numeric = number("850 MHz", "Of cores and routers", f, "Hz", positive=True, span=(5e8, 2e9))
    candidate_cycles: Numeric = number(
        14.5, "To test a candidate, without its exchange; calibrated", c_c, "cycles", span=(0, 40)
    )
    interaction_cycles: Numeric = number(60.7, "More for an interaction; calibrated", c_i, "cycles", span=(0, 200))
    fixed_cycles: Numeric = number(488, "The rest of a step; calibrated", c_0, "cycles", span=(0, 1000))
    exchanges: Numeric = number(2, "Exchanges a step", n_x, whole=True, at_least=1, at_most=1000, span=(1, 4))
    wavelets: Numeric = number(
        4, "One-flit packets of an atom in an exchange", n_step, whole=True, at_least=1, at_most=1e6, span=(1, 16)
    )
    injection: str = choice("static", "The stride as given, or as each core finds it", ["static", "adaptive"])
    stride: Numeric = number(
        None,
        "Least time between a core's packets, or its first guess; none is the pace of the sinks",
        s,
        "cycles",
        whole=True,
        at_least=1,
        at_most=1e6,
        span=(1, 32),
    )
    router_delay: Numeric = number(1, "Time for a hop", D, "cycles", whole=True, at_least=1, at_most=1000, span=(1, 8))
    virtual_channels: Numeric = number(
        2, "Lanes that share a channel", V, whole=True, at_least=1, at_most=32, span=(1, 8)
    )
    buffer_flits: Numeric = number(4, "A lane's buffer", B, "flits", whole=True, at_least=1, at_most=1e6, span=(1, 32))

    metrics = (
        Metric("step_time", "Wall time of a step", T, "s", tolerance=0.1),
        Metric("ns_per_day", "Simulated nanoseconds a day", rate, tolerance=0.1, higher_is_better=True),
        Metric("step_rate", "Steps a second", steps, "/s", tolerance=0.1, higher_is_better=True),
        Metric("exchange_time", "The part of a step in exchanges", T_x, "s", tolerance=0.2),
        Metric("compute_time", "The rest", T_c, "s", simulated=False),
    )
    assumptions = (
        "An exchange is MeshBurst's md_exchange: a multicast along the row, then one along the column.",
        "Exchange and computation do not overlap, and every core has the same number of interactions.",
        "Atoms stay on their cores. The costs of moving them, and of control wavelets, lie in the calibrated cycles.",
        "Of a large mesh a strip is simulated: of whole columns if it may jam, since jams run along them. The "
        "computation is only counted.",
    )
    evidence = Evidence(
        "own simulation",
        "The three costs in cycles come from an unconfirmed regression on the published runs, so agreement with their "
        "rates is a calibration and no check. No exchange was measured on a wafer.",
    )
    usual_axis = "interactions"
    fitting = Fitting(
        free=["candidate_cycles", "interaction_cycles", "fixed_cycles"], needs=["halo_radius", "interactions"]
    )

    def givens(self) -> dict[sp.Symbol, Numeric]:
        paced = self._exchange(self._side, np.maximum(self._stride, self._pace)).predict().finish_cycle
        return super().givens() | {k: self._side, s: self._stride, pace: self._pace, C_paced: paced}

    def check(self) -> None:
        if np.any(self._side <= 2 * self.halo_radius):
            raise FabriclabError("the halo is wider than the mesh; lower halo_radius, or raise atoms")
        if np.any(self.interactions >= (2 * self.halo_radius + 1) ** 2):
            raise FabriclabError("there are more interactions than cores in the halo; raise halo_radius")

    def formulas(self) -> Iterable[Formula]:
        return _formulas(self.injection)

    def caveats(self) -> Iterable[tuple[Numeric, str]]:
        jams = (self.injection == "static") & (self._stride < self._pace)
        yield jams, "the stride is too short; a jam's length is typically off by 5%, and at worst by half"
        yield self._pace > 2 * self.halo_radius, "a multicast that is short of credits can take twice as long as this"

    def tabulate(self) -> dict[str, pd.DataFrame]:
        sheet = self.predict().sheet
        parts = {"exchange": n_x * C_paced, "jam": n_x * C_jam, "candidates": c_c * n_c, "interactions": c_i * n_i}
        times = {name: float(sheet.evaluate(cycles / f)) for name, cycles in (parts | {"fixed": c_0}).items()}
        return {"phases": pd.DataFrame({"phase": list(times), "time": list(times.values())})}

    def plan(self, length: int | None) -> Plan:
        return self._strip().plan(length)

    def play(self, run: Run) -> Mapping[str, float]:
        burst = self._strip()
        exchange = self.exchanges * burst.play(run)["finish_cycle"] / self.clock
        traffic = burst.chip()[1]
        candidates = traffic.window(traffic.width).max() * traffic.window(traffic.height).max() - 1
        work = candidates * self.candidate_cycles + self.interactions * self.interaction_cycles + self.fixed_cycles
        step = exchange + work / self.clock
        ns_per_day = self.timestep / 1e-9 * (86400 / step)
        return {"step_time": step, "ns_per_day": ns_per_day, "step_rate": 1 / step, "exchange_time": exchange}

    @property
    def _side(self) -> Numeric:
        return np.ceil(np.sqrt(self.atoms))

    @property
    def _pace(self) -> Numeric:
        """A sink takes a packet from 2r cores for each that its own sends, at a flit a cycle if credits last."""
        lacking = (self.router_delay + 2) / (self.virtual_channels * self.buffer_flits)
        return np.ceil(2 * self.halo_radius * np.maximum(1, lacking))

    @property
    def _stride(self) -> Numeric:
        return self._pace if self.stride is None else self.stride

    def _strip(self) -> MeshBurst:
        side = int(self._side)
        width = side if side <= _WHOLE_UP_TO else min(side, 2 * self.halo_radius + 2)
        is_local = self.injection == "static" and self._stride >= self._pace
        height = min(side, max(width, _WHOLE_UP_TO)) if is_local else side
        return self._exchange(width, int(self._stride)).replace(height=height)

    def _exchange(self, side: Any, stride: Any) -> MeshBurst:
        shared = ("halo_radius", "injection", "router_delay", "virtual_channels", "buffer_flits")
        values = {"side": side, "stride": stride, "packets_per_node": self.wavelets}
        values |= {name: getattr(self, name) for name in shared}
        # A fit passes between whole numbers, which the mesh would refuse.
        plain = {name: value if np.ndim(value) else np.asarray(value).item() for name, value in values.items()}
        return MeshBurst(traffic="md_exchange").relaxed(plain)
