"""Many senders start at once towards one receiver: the queue, PFC, and the buffer that would avoid it."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import sympy as sp

from fabriclab.congestion import base
from fabriclab.congestion import formulas as peak_formulas
from fabriclab.congestion.base import KNOBS, W0, WIRE, B, C_real, CongestionModel, H, L, d, round_trip, t_ack, t_data
from fabriclab.congestion.inputs.settings import PAYLOAD, RESERVE, RESUME_BELOW, SHARE, Settings
from fabriclab.congestion.simulator import Flows, Network, packet_hops
from fabriclab.congestion.solvers import fluid
from fabriclab.core.errors import FabriclabError
from fabriclab.core.formulas import Formula, Solved
from fabriclab.core.parameters import Numeric, number
from fabriclab.core.simulation import Plan, Run
from fabriclab.core.traits import Evidence, Fitting, Metric

N, S, S_wire, Q_free, Q_pause, Q, B_free, t_done, pauses, fairness = sp.symbols(
    "N S S_w Q_free Q_pause Q B_free t_done n_pause F"
)
Q_ever = sp.Symbol("Q_ever")
_WINDOW = 250e-6
_SAMPLES = np.linspace(0, 1, 501)
_FLUID_INPUTS = [*KNOBS, N, S_wire, C_real, t_data, t_ack, Q_pause]

_SIZE = Formula(S_wire, S + (L - PAYLOAD) * sp.ceiling(S / PAYLOAD), "A flow's bytes on the wire")
_FIRST_WINDOWS = N * L * sp.ceiling(W0 / PAYLOAD) - C_real * round_trip(2)
_ALL = (N - 1) * S_wire
_MARKED = peak_formulas.marked_peak(N, round_trip(2))
_PEAKS = {
    "ecn": Formula(Q_free, sp.Min(_ALL, peak_formulas.Q_ecn), "Unless the flows end first"),
    "both": Formula(
        Q_free, sp.Min(_ALL, _FIRST_WINDOWS, peak_formulas.Q_ecn), "Unless the flows or their windows end first"
    ),
    "window": Formula(
        Q_free,
        sp.Min(_ALL, _FIRST_WINDOWS),
        "Every first window leaves before any news returns, and the links hold only one",
    ),
}
_PFC = [
    Formula(
        Q_pause,
        N * ((B - (N + 1) * (H + RESERVE)) / (SHARE + N) + RESERVE),
        "A port pauses when it holds an eighth of the shared buffer that is still free",
    ),
    Formula(Q, sp.Min(Q_free, Q_pause + 2 * d * (N - 1) * C_real), "A pause takes a round trip of the link to work"),
    Formula(
        B_free,
        (SHARE + N) * sp.Max(0, Q_ever / N - RESERVE) + (N + 1) * (H + RESERVE),
        "The buffer at which the peak just fails to pause",
    ),
    Formula(pauses, 0, "No port pauses", where=Q_ever < Q_pause),
    Formula(fairness, 1, "Equal senders get equal shares"),
]


def _fluid(
    settings: Settings, senders: float, size: float, capacity: float, packet: float, ack: float, pause_at: float
) -> fluid.Fluid:
    delay = settings.link_delay
    back = packet + 3 * delay + 2 * ack
    news = delay + ack if settings.scheme.feedback == "ack_telemetry" else back
    resume_at = pause_at - senders * RESUME_BELOW * SHARE / (SHARE + senders)
    group = fluid.Group(senders, 0, size, delay + packet, back, news)
    return fluid.solve(settings, capacity, (group,), pause_at=pause_at, resume_at=max(resume_at, 0))


def _highest_queue(*inputs: Any) -> float:
    """Over the whole run, without PFC."""
    unpaused: Any = (*inputs[:-1], math.inf)
    return _fluid(*unpaused).queue.max()


class Incast(CongestionModel):
    """The queue, the pauses and the completion time when many senders start at once towards one receiver."""

    senders: Numeric = number(
        16, "Hosts that send, all on the receiver's switch", N, whole=True, at_least=2, at_most=1e5, span=(2, 64)
    )
    flow_size: Numeric = number("1 MB", "Payload of each", S, "B", whole=True, at_least=1, at_most=1e13)

    metrics = (
        Metric(
            "peak_queue",
            "The most that waits at the receiver's port, within 250 us",
            Q,
            "B",
            tolerance=0.15,
            negligible=2 * L,
        ),
        Metric("mean_completion_time", "From a flow's start until its last ACK", t_done, "s", tolerance=0.3),
        Metric("pauses", "PFC pause frames that hosts receive", pauses, tolerance=0.75),
        Metric(
            "fairness",
            "Jain's index of the flows' throughputs",
            fairness,
            negligible=0.15,
            share=True,
            higher_is_better=True,
        ),
        Metric("pause_free_buffer", "The least buffer with which no port pauses", B_free, "B", tolerance=0.15),
    )
    assumptions = (
        *base.ASSUMPTIONS,
        "The closed form takes all senders to be alike. DCQCN's random marks make them differ, and its recovery may "
        "bring a later, higher peak.",
    )
    evidence = Evidence("outside simulator", f"DCQCN and HPCC match the HPCC authors' ns-3. {base.NO_OUTSIDE_TABLE}")
    usual_axis = "senders"
    # A window is a whole number of packets, so the peak is a staircase, and its slope leads nowhere.
    fitting = Fitting(free=["link_delay"], guess=lambda rows: {"link_delay": list(np.geomspace(1e-7, 3e-5, 300))})

    def longest_path(self) -> Numeric:
        return 2

    def most_ports(self) -> Numeric:
        return self.senders + 1

    def formulas(self) -> Iterable[Formula]:
        def from_fluid(symbol: sp.Symbol, measure: Any) -> Solved:
            return Solved(symbol, fluid.EQUATIONS, fluid.MEANING, self._pointwise(measure), _FLUID_INPUTS)

        limit = "window" if self._scheme.feedback != "ecn" else "both" if self._scheme.windowed else "ecn"
        return [
            *WIRE,
            _SIZE,
            *_MARKED,
            _PEAKS[limit],
            Formula(Q_ever, Q_free, "No later peak is higher")
            if self._scheme.windowed
            else from_fluid(Q_ever, _highest_queue),
            *_PFC,
            from_fluid(pauses, lambda *inputs: inputs[1] * max(1, _fluid(*inputs).pauses)),
            from_fluid(t_done, lambda *inputs: _fluid(*inputs).finish),
        ]

    def caveats(self) -> Iterable[tuple[Numeric, str]]:
        yield from super().caveats()
        if self._scheme.feedback == "ecn":
            sheet = self.predict().sheet
            cut = (sheet[Q_free] > sheet[base.K_min]) & (sheet[Q_free] < sheet.evaluate(_ALL))
            yield cut, "DCQCN's recovery is random: simulate for the completion time, and for a later, higher peak"

    def tabulate(self) -> dict[str, pd.DataFrame]:
        settings, sheet = self._settings(), self.predict().sheet
        solved = _fluid(settings, *(float(sheet[symbol]) for symbol in _FLUID_INPUTS[len(KNOBS) :]))
        times, after = self._sample_times(), solved.times - self.link_delay - sheet[t_data]
        columns = {"queue": solved.queue, "rate": solved.rates[0]}
        return {
            "trace": pd.DataFrame(
                {"time": times} | {name: np.interp(times, after, each) for name, each in columns.items()}
            )
        }

    def _sample_times(self) -> Any:
        """Half as long again as the link needs to carry all the flows."""
        return _SAMPLES * (1.5 * self.senders * self.flow_size / self.link_rate + 4 * self.link_delay)

    def plan(self, length: int | None) -> Plan:
        if length is not None:
            raise FabriclabError("length: the flows run to their end; set replications for a narrower interval")
        in_flight = self.senders * min(self.flow_size, 100e-6 * self.link_rate + 10 * self.link_delay * self.link_rate)
        return Plan(1, 2 * self.senders * packet_hops(self.flow_size, 2), 0.2 * in_flight, self._replications)

    def play(self, run: Run) -> Mapping[str, float]:
        settings, count = self._settings(), self.senders
        paths = np.column_stack([np.arange(count), np.full(count, count + 1), np.full(count, count)])
        flows = Flows(np.zeros(count), np.full(count, self.flow_size), paths, count + 1)
        marks = run.rng.bit_generator.state

        network = Network(settings, flows, count + 1, run)
        network.watch(0, 1, max(_WINDOW, 15 * settings.round_trip))
        onset = settings.link_delay + (PAYLOAD + settings.header) / settings.link_rate
        run.tables["trace"] = network.trace(self._sample_times(), onset, lambda rates: {"rate": rates.mean()})
        times = network.finish()
        done = {name: network.flows[name].copy() for name in ("size", "received")}
        run.tables["flows"] = pd.DataFrame({"sender": range(count), **done, "completion_time": times})

        # Until its first pause, a run is the same with any buffer. So one without pauses shows the least that will do.
        roomy = network
        if network.state["pauses"]:
            run.rng.bit_generator.state = marks
            (roomy := Network(settings._replace(buffer=math.inf), flows, count + 1, run)).finish()
        return {
            "peak_queue": float(network.state["peak"]),
            "mean_completion_time": times.mean(),
            "pauses": float(network.state["pauses"]),
            "fairness": np.mean(1 / times) ** 2 / np.mean(1 / times**2),
            "pause_free_buffer": roomy.state["needed"] + 1 + math.ceil((count + 1) * (settings.headroom + RESERVE)),
        }
