"""A second flow joins a running one. How soon does the first hear of it, and how large is the queue by then?"""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import sympy as sp

from fabriclab.congestion import base
from fabriclab.congestion import formulas as peak_formulas
from fabriclab.congestion.base import KNOBS, W0, WIRE, C_real, CongestionModel, d, h, round_trip, t_ack, t_data
from fabriclab.congestion.inputs.schemes import MOST_SWITCHES
from fabriclab.congestion.inputs.settings import PAYLOAD, Settings
from fabriclab.congestion.simulator import PICO, Flows, Network, packet_hops
from fabriclab.congestion.solvers import fluid
from fabriclab.core.errors import FabriclabError
from fabriclab.core.formulas import Formula, Solved
from fabriclab.core.parameters import Numeric, number
from fabriclab.core.simulation import Plan, Run
from fabriclab.core.traits import Evidence, Fitting, Metric

n, j, t_back, t_news, t_react, Q, U, D_a, D_b, Q_window = sp.symbols("n j t_back t_news t_react Q U D_A D_B Q_W")
_SLOWED = 0.9
_FLUID_INPUTS = [*KNOBS, n, j, C_real, t_data, t_back, t_news]


class _Times:
    """The scenario's times, stretched if a round trip is so long that the first flow would not have settled."""

    def __init__(self, settings: Settings) -> None:
        unit = max(50e-6, 3 * settings.round_trip)
        self.before, self.window, self.join = unit, 5 * unit, 6 * unit
        self.sizes = np.array([16, 8]) * unit * settings.link_rate
        self.samples = np.linspace(-0.1, 5, 511) * unit


def _fluid(
    settings: Settings, switches: float, at: float, capacity: float, packet: float, back: float, news: float
) -> pd.DataFrame:
    times, link = _Times(settings), settings.link_delay + packet
    sizes = times.sizes * (PAYLOAD + settings.header) / PAYLOAD
    nearer = (at - 1) * (settings.link_delay + settings.ack / capacity)  # the joiner's news has fewer links to cross
    groups = (
        fluid.Group(1, 0, sizes[0], at * link, back, news),
        fluid.Group(1, times.join, sizes[1], link, back - nearer, news - nearer),
    )
    solved = fluid.solve(settings, capacity, groups, times.join + link + times.window, at == switches)
    after = solved.times - times.join - link
    columns = {
        "queue": solved.queue,
        "rate_a": solved.rates[0],
        "rate_b": solved.rates[1] * (after > -link),
        "left": solved.left,
    }
    return pd.DataFrame({"time": after, **columns})[(after > -times.before - link) & (after <= times.window)]


def _fluid_reaction(*inputs: Any) -> float:
    trace = _fluid(*inputs)
    slowed = trace["time"][
        (trace["time"] > 0) & (trace["rate_a"] < _SLOWED * trace["rate_a"][trace["time"] < 0].mean())
    ]
    return slowed.min() if len(slowed) else math.inf


def _fluid_utilisation(*inputs: Any) -> float:
    trace = _fluid(*inputs)
    time, left = trace[trace["time"] >= 0][["time", "left"]].to_numpy().T
    return min(1.0, np.ptp(left) / np.ptp(time) / inputs[3])


class FlowJoin(CongestionModel):
    """How soon a sender hears that another flow has joined its path, and the queue that builds meanwhile."""

    switches: Numeric = number(3, "Switches on the first flow's path", n, whole=True, at_least=1, at_most=MOST_SWITCHES)
    bottleneck_switch: Numeric = number(
        1, "The one at which the second flow joins, from the sender", j, whole=True, at_least=1, at_most=MOST_SWITCHES
    )

    metrics = (
        Metric(
            "peak_queue", "The most that waits at the bottleneck, within 250 us of the onset", Q, "B", tolerance=0.15
        ),
        Metric(
            "notification_delay",
            "From the onset until news from after it reaches the sender",
            t_news,
            "s",
            tolerance=0.1,
        ),
        Metric(
            "reaction_time", "From the onset until that sender is 10% slower; inf if never", t_react, "s", tolerance=0.2
        ),
        Metric(
            "utilisation", "Of the bottleneck, in those 250 us", U, negligible=0.1, share=True, higher_is_better=True
        ),
    )
    assumptions = (
        *base.ASSUMPTIONS,
        "Flow A runs alone for 300 us, and then B sends to the same receiver. The onset is when B's first packet has "
        "reached the switch. A round trip above 16 us stretches all these times.",
    )
    evidence = Evidence("outside simulator", f"DCQCN and HPCC match the HPCC authors' ns-3. {base.NO_OUTSIDE_TABLE}")
    usual_axis = "link_delay"
    fitting = Fitting(free=["link_delay"])

    def longest_path(self) -> Numeric:
        return self.switches + 1

    def most_ports(self) -> Numeric:
        return 3

    def check(self) -> None:
        super().check()
        if np.any(self.bottleneck_switch > self.switches):
            raise FabriclabError(
                f"bottleneck_switch is beyond the path; expected from 1 to switches, {np.min(self.switches):.0f}"
            )

    def formulas(self) -> Iterable[Formula]:
        def from_fluid(symbol: sp.Symbol, measure: Any) -> Solved:
            return Solved(symbol, fluid.EQUATIONS, fluid.MEANING, self._pointwise(measure), _FLUID_INPUTS)

        yield from WIRE
        yield _BACK
        yield _ON_ACKS if self._scheme.feedback == "ack_telemetry" else _ON_DATA
        if self._scheme.feedback != "ecn":
            yield from_fluid(Q, lambda *inputs: _fluid(*inputs)["queue"].max())
        else:
            yield from _MARKED
            yield from _WINDOWED if self._scheme.windowed else [Formula(Q, peak_formulas.Q_ecn, "The peak")]
        yield from_fluid(t_react, _fluid_reaction)
        yield from_fluid(U, _fluid_utilisation)

    def caveats(self) -> Iterable[tuple[Numeric, str]]:
        yield from super().caveats()
        given = self.givens()
        yield (
            self.link_rate * given[base.T] < 20 * PAYLOAD,
            "a window holds only a few packets here, which a fluid ignores",
        )
        yield self.predict().peak_queue > given[base.B] / 6, "this queue may trigger PFC, which the closed form ignores"

    def tabulate(self) -> dict[str, pd.DataFrame]:
        settings, sheet = self._settings(), self.predict().sheet
        trace = _fluid(settings, *(float(sheet[symbol]) for symbol in _FLUID_INPUTS[len(KNOBS) :])).drop(columns="left")
        samples = _Times(settings).samples
        sampled = pd.DataFrame(
            {name: np.interp(samples, trace["time"], trace[name]) for name in trace} | {"time": samples}
        )
        return {"timeline": self._timeline(float(sheet[t_data]), float(sheet[t_ack])), "trace": sampled}

    def _timeline(self, packet: float, ack: float) -> pd.DataFrame:
        """Where the news is when: node 0 is the sender, and the last is the receiver."""
        onward = (
            [] if self._scheme.feedback == "ack_telemetry" else range(self.bottleneck_switch + 1, self.switches + 2)
        )
        nodes = [self.bottleneck_switch, *onward]
        nodes += range(nodes[-1] - 1, -1, -1)
        hops = self.link_delay + np.where(np.diff(nodes) > 0, packet, ack)
        names = ["sender", *(f"switch {each}" for each in range(1, self.switches + 1)), "receiver"]
        carriers = ["", *np.where(np.diff(nodes) > 0, "data", "ack")]
        times = np.cumsum([packet / 2, *hops])
        return pd.DataFrame(
            {"node": nodes, "name": [names[each] for each in nodes], "carrier": carriers, "time": times}
        )

    def plan(self, length: int | None) -> Plan:
        if length is not None:
            raise FabriclabError("length: the scenario fixes its own; set replications for a narrower interval")
        settings = self._settings()
        sizes = _Times(settings).sizes
        return Plan(1, packet_hops(sizes, self.switches + 1), 0.3 * sizes.sum(), 1 if self._replications == 1 else 24)

    def play(self, run: Run) -> Mapping[str, float]:
        settings = self._settings()
        times, chain = _Times(settings), [*range(3, 3 + self.switches), 2]
        skipped = self.bottleneck_switch - 1
        paths = np.array([[0, *chain], [1, *chain[skipped:], *[-1] * skipped]])
        ports = 2 + (np.arange(self.switches) == skipped)
        network = Network(settings, Flows(np.array([0, times.join]), times.sizes.astype(int), paths, 3), ports, run)
        port, state = network.watch(1, 1, times.window), network.state

        network.run_until(times.join - times.before)
        area, since = state["rate_area"], state["noted"]
        onset = times.join + settings.link_delay + (PAYLOAD + settings.header) / settings.link_rate

        def trace(samples: Any) -> pd.DataFrame:
            return network.trace(
                samples, onset, lambda rates: {"rate_a": rates[0], "rate_b": rates[1] * (state["started"] > 1)}
            )

        before = trace(times.samples[times.samples < 1e-12])
        state["threshold"], sent = _SLOWED * (state["rate_area"] - area) / (state["noted"] - since), port["bytes"]
        run.tables["trace"] = pd.concat([before, trace(times.samples[len(before) :])], ignore_index=True)
        network.check_losses()
        packet = PAYLOAD + settings.header
        busy = (port["bytes"] - sent) / packet * state["full_time"] / PICO
        return {
            "peak_queue": float(state["peak"]),
            "notification_delay": network.since_onset("notified"),
            "reaction_time": network.since_onset("reacted"),
            "utilisation": min(1.0, busy / times.window),
        }


_BACK = Formula(
    t_back,
    (n + 1 - j) * (d + t_data) + (n + 1) * (d + t_ack),
    "From the bottleneck, a packet goes on and its ACK comes back",
)
_ON_DATA = Formula(t_news, t_data / 2 + t_back, "The next packet carries the news all that way")
_ON_ACKS = Formula(t_news, t_data / 2 + j * (d + t_ack), "The next ACK picks the news up, and has only $j$ links to go")
_MARKED = peak_formulas.marked_peak(sp.Integer(2), (round_trip(n + 1) + round_trip(n + 2 - j)) / 2 - j * d / 2)
_WINDOWED = [
    Formula(D_a, C_real * round_trip(n + 1), "What the first flow's round trip holds"),
    Formula(D_b, C_real * round_trip(n + 2 - j), "And the second's"),
    Formula(
        Q_window,
        h * W0 - (D_a + D_b) / 2 + sp.sqrt((h * W0) ** 2 + (D_a - D_b) ** 2 / 4),
        "With this queue $Q$, the two windows just fill the link: $h W_0 / (D_A + Q) + h W_0 / (D_B + Q) = 1$",
    ),
    Formula(Q, sp.Min(Q_window, peak_formulas.Q_ecn), "The windows or the marks stop the queue, whichever come first"),
]
