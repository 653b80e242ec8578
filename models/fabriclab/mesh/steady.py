"""Steady traffic on a mesh: latency against load, the saturation point, and the channel to blame."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import sympy as sp

from fabriclab.core.errors import FabriclabError
from fabriclab.core.formulas import Formula, Solved, equation
from fabriclab.core.parameters import Numeric, number
from fabriclab.core.simulation import Plan, Run
from fabriclab.core.traits import Evidence, Fitting, Metric
from fabriclab.mesh.base import CHIP, ROUTER_ASSUMPTIONS, TRAFFIC, MeshModel, lone_packet
from fabriclab.mesh.formulas import channel
from fabriclab.mesh.formulas.channel import T_on, r_on
from fabriclab.mesh.inputs.grid import Network, Sources
from fabriclab.mesh.inputs.traffic import Traffic
from fabriclab.mesh.simulator import steady
from fabriclab.mesh.solvers import flows, recurrence

x, H, T0, W_net, W_core, T_net, T, T_99, x_sat, c, h = sp.symbols("x H T_0 W_net W_core T_net T T_99 x_sat c j")
N, links, channels = sp.symbols("N n_links n_channels")
flow, share, wait, core_wait, utilisation = map(sp.IndexedBase, ["F", "P", "w", "w^{core}", "rho"])
gamma_tail, largest = sp.symbols("Q max_c", cls=sp.Function)
STEPS = [*channel.UNBLOCKED, *channel.TURN, *channel.TURN_SUMS, channel.TURN_MAXIMUM, *channel.CHANNEL, *channel.SOURCE]
TRUSTED = 0.8
EQUATIONS = {
    H: equation(H, sp.Sum(flow[c], (c, 1, links)) / N),
    W_net: equation(W_net, sp.Sum(flow[c] * wait[c], (c, 1, channels)) / N),
    W_core: equation(W_core, sp.Sum(flow[c] * core_wait[c], (c, 1, channels)) / N),
    T_99: equation(sp.Sum(share[h] * gamma_tail(h, T_99), (h, 0, sp.oo)), sp.Rational(1, 100)),
    x_sat: equation(largest(utilisation[c]), 1),
}


def _tail(network: Network, traffic: Traffic, unloaded: float, *sources: Any) -> float:
    return recurrence.tail(network, traffic, Sources(*sources), unloaded)


class Mesh(MeshModel):
    """Latency and backpressure under steady traffic on a 2D wormhole mesh with credits."""

    load: Numeric = number(0.15, "Flits that the mean source offers each cycle", x, at_most=1, span=(0, 1))
    burst_cycles: Numeric = number(
        None,
        "Mean time for which an on/off source stays on; none is Bernoulli",
        T_on,
        "cycles",
        at_least=1,
        at_most=1e6,
        span=(2, 256),
    )
    burst_rate: Numeric = number(
        None,
        "Packets a cycle while a source is on; none is a flit a cycle",
        r_on,
        at_least=1e-6,
        at_most=1,
        span=(0.05, 1),
    )

    metrics = (
        Metric(
            "latency",
            "Mean time from a packet's creation to its tail's delivery",
            T,
            "cycles",
            tolerance=0.1,
            saturates=True,
        ),
        Metric("network_latency", "The same, from when its head leaves the core", T_net, "cycles", tolerance=0.1),
        Metric("latency_p99", "99th percentile of the latency", T_99, "cycles", tolerance=0.3),
        Metric(
            "saturation_load", "The highest load whose backlog drains", x_sat, tolerance=0.15, higher_is_better=True
        ),
    )
    assumptions = (
        *ROUTER_ASSUMPTIONS,
        "Sources are independent, with queues of any length. Bursts do not change the saturation load.",
        "The closed form treats each channel as a queue, whose service time includes the blocking downstream. It is an "
        "approximation, whose form was chosen against our own simulator.",
    )
    evidence = Evidence("outside simulator", "Latency and saturation match BookSim 2. No hardware was measured.")
    usual_axis = "load"
    fitting = Fitting(free=["router_delay"], needs=["load"], guess=lambda rows: {"router_delay": [1, 2, 4, 8]})

    def givens(self) -> dict[sp.Symbol, Numeric]:
        return {T_on: 0, r_on: 1 / self.packet_flits} | super().givens()

    def check(self) -> None:
        super().check()
        if self.burst_cycles is None:
            if self.burst_rate is not None:
                raise FabriclabError("burst_rate needs burst_cycles, the mean length of a burst")
            return
        # A source is off for at least a cycle between bursts.
        most = self.givens()[r_on] * self.packet_flits * self.burst_cycles / (self.burst_cycles + 1)
        if np.any(self.load > most):
            raise FabriclabError(
                f"with this burst_rate and burst_cycles a source can offer a load of at most {np.min(most):.4g}"
            )

    def formulas(self) -> Iterable[Formula]:
        solved: list[Numeric] = []

        def waits(side: int) -> Any:
            def solver(*values: Numeric) -> Numeric:
                if not solved:  # one pass gives both
                    solved.extend(self._mean_waits(*values))
                return solved[side]

            return solver

        point = [*CHIP, x, T_on, r_on]
        return [
            Solved(
                H,
                EQUATIONS[H],
                "Mean hops, from the number of flows $F$ on each link and the $N$ sources",
                self._pointwise(lambda _, traffic: flows.mean_hops(traffic)),
                CHIP,
            ),
            Formula(T0, lone_packet(H), "The latency at zero load"),
            Solved(
                W_net,
                EQUATIONS[W_net],
                r"The wait in the network, from one pass over the channels, each with $\lambda = F x / L$",
                waits(0),
                point,
                steps=STEPS + channel.BURSTS * (self.burst_cycles is not None),
            ),
            Solved(W_core, EQUATIONS[W_core], "The wait in the core", waits(1), point),
            Formula(T_net, T0 + W_net, "The network latency"),
            Formula(T, T_net + W_core, "The latency"),
            Solved(
                T_99,
                EQUATIONS[T_99],
                "The share $P_j$ of packets go $j$ hops, and their waits have a gamma distribution's tail $Q$",
                self._pointwise(_tail),
                [*CHIP, lone_packet(0), x, T_on, r_on],
            ),
            Solved(
                x_sat,
                EQUATIONS[x_sat],
                "The saturation load $x_{sat}$ is that at which the first channel is always busy",
                self._pointwise(recurrence.saturation_load),
                CHIP,
            ),
        ]

    def caveats(self) -> Iterable[tuple[Numeric, str]]:
        strain = self.load / self.predict().saturation_load
        yield (
            (strain > TRUSTED) & (strain < 1),
            "above 80% of saturation, a small error in that load is a large one in latency",
        )
        yield (
            self.burst_cycles is not None,
            "with bursty sources the latency is typically off by 10%, and at times by half",
        )

    def tabulate(self) -> dict[str, pd.DataFrame]:
        return {"channels": recurrence.channels(*self.chip(), self._sources())}

    def plan(self, length: int | None) -> Plan:
        return steady.plan(*self.chip(), self._sources(), length)

    def play(self, run: Run) -> Mapping[str, float]:
        return steady.play(run, *self.chip(), self._sources())

    def _mean_waits(self, *values: Numeric) -> Numeric:
        def at(*values: Numeric) -> Numeric:
            return recurrence.mean_waits(*self._chip_of(values[: len(CHIP)]), Sources(*values[len(CHIP) :]))

        if any(np.ndim(value) for symbol, value in zip(CHIP, values, strict=False) if symbol in TRAFFIC):
            return np.vectorize(lambda *each: tuple(at(*each)), [float, float])(*values)
        return at(*values)

    def _sources(self) -> Sources:
        given = self.givens()
        return Sources(self.load, given[T_on], given[r_on])
