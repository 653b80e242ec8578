"""What the congestion models share: the links, the switches' buffers, and each scheme's knobs."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import sympy as sp

from fabriclab.congestion.inputs.schemes import BUILT_IN, SCHEMES, Scheme, register_scheme
from fabriclab.congestion.inputs.settings import PAYLOAD, RESERVE, Settings, header_and_ack
from fabriclab.core import units
from fabriclab.core.errors import FabriclabError
from fabriclab.core.formulas import Formula
from fabriclab.core.model import Model
from fabriclab.core.parameters import Numeric, choice, number

C, d, T, B, H, K_min, K_max, P_max, T_a, T_d, T_i, gain, eta, R_ai, R_min, tick, step = KNOBS = sp.symbols(
    "C d T B H K_min K_max P_max T_alpha T_d T_i g eta R_AI R_min t_tick b_step"
)
L, A, h, W0, t_data, t_ack, C_real = sp.symbols("L A h W_0 t_L t_A C_real")
HUNDRED_GIGABIT = 12.5e9

ASSUMPTIONS = (
    "All links share one rate and one delay. Switches store and forward, share their buffer, and use PFC.",
    "Packets carry 1000 B, and each is acknowledged at once. A flow starts at line rate.",
    "DCQCN is the NIC vendors' flavour, and HPCC always multiplicative, as in the HPCC authors' ns-3.",
    "FNCC is our reading of its abstract: ACKs pick up the telemetry, and the receiver reports its flow count.",
)
NO_OUTSIDE_TABLE = "For FNCC no outside table exists: it is our reading of the abstract, checked by our own simulation."


def _sending_time(size: Any) -> Any:
    return sp.Max(1, sp.floor(size / (C * tick) + 1e-6)) * tick


WIRE = [
    Formula(h, L / PAYLOAD, "Bytes on the wire for each byte of payload"),
    Formula(t_data, L / C, "The time to send a packet", where=sp.Eq(tick, 0)),
    Formula(t_data, _sending_time(L), "The time to send a packet, rounded down to the clock's tick"),
    Formula(t_ack, A / C, "And an ACK", where=sp.Eq(tick, 0)),
    Formula(t_ack, _sending_time(A), "And an ACK"),
    Formula(C_real, L / t_data, "What a link then carries"),
    Formula(W0, C * T, "The window at line rate, where $T$ is the network's longest round trip"),
]


def round_trip(links: Any) -> Any:
    """Of a full packet and its ACK, at zero load."""
    return links * (2 * d + t_data + t_ack)


def _size(meaning: str, symbol: sp.Symbol, span: tuple[float, float], **valid: Any) -> Any:
    return number(None, meaning, symbol, "B", at_most=1e15, span=span, **valid)


def _period(default: str, meaning: str, symbol: sp.Symbol) -> Any:
    return number(default, meaning, symbol, "s", at_least=1e-8, at_most=1)


class CongestionModel(Model):
    scheme: str = choice("hpcc", "The congestion control", SCHEMES.keys())
    link_rate: Numeric = number("100 Gb/s", "Of every link", C, "B/s", at_least=1.25e7, at_most=1e13)
    link_delay: Numeric = number("1.5 us", "Propagation time of every link", d, "s", at_least=1e-9, at_most=0.01)
    buffer: Numeric = _size(
        "A switch's; none is 32 MiB for each 100 Gb/s", B, (1e6, 1e8), positive=True, infinite="unlimited"
    )
    headroom: Numeric = _size("A port's room for what arrives after it pauses; none is 3 x rate x delay", H, (1e4, 1e6))
    ecn_min: Numeric = _size("DCQCN: the queue at which marking starts; none is 400 kB at 100 Gb/s", K_min, (1e4, 2e6))
    ecn_max: Numeric = _size("DCQCN: above this all are marked; none is 4 x ecn_min", K_max, (1e5, 1e7), positive=True)
    ecn_probability: Numeric = number(
        0.2, "DCQCN: the chance of a mark just below ecn_max", P_max, positive=True, at_most=1
    )
    alpha_period: Numeric = _period("1 us", "DCQCN: time between updates of alpha", T_a)
    decrease_period: Numeric = _period("4 us", "DCQCN: least time between cuts", T_d)
    increase_period: Numeric = _period("300 us", "DCQCN: time between increases", T_i)
    alpha_gain: Numeric = number(1 / 256, "DCQCN: the weight of a new period in alpha", gain, positive=True, at_most=1)
    target_utilisation: Numeric = number(0.95, "HPCC and FNCC: eta", eta, at_least=0.1, at_most=1, span=(0.5, 1))
    additive_increase: Numeric = number(
        None,
        "HPCC's step; DCQCN's are 0.5 and 5 times it. None is 0.0004 of the link rate",
        R_ai,
        "B/s",
        span=(1e6, 1e9),
    )
    minimum_rate: Numeric = number("1 Gb/s", "No flow is paced slower", R_min, "B/s", at_least=1e3)
    ack_telemetry: bool = choice(True, "FNCC: switches stamp the returning ACKs, not the data")
    last_hop_speedup: bool = choice(True, "FNCC: at a congested last hop, senders jump to the fair rate")
    clock_tick: Numeric = number(
        0, "Sending times round down to this; ns-3 has 1 ns", tick, "s", at_most=1e-7, span=(0, 2e-9)
    )
    counter_step: Numeric = number(
        0,
        "Telemetry's byte count rounds down to this, and its queue to 5/8 of it",
        step,
        "B",
        whole=True,
        at_most=1e6,
        span=(0, 512),
    )

    def longest_path(self) -> Numeric:
        """In links."""
        raise NotImplementedError

    def most_ports(self) -> Numeric:
        """Of any switch."""
        raise NotImplementedError

    def givens(self) -> dict[sp.Symbol, Numeric]:
        given, rate = super().givens(), self.link_rate
        given.setdefault(B, 2**25 * rate / HUNDRED_GIGABIT)
        given.setdefault(H, 3 * rate * self.link_delay)
        given.setdefault(K_min, 4e5 * rate / HUNDRED_GIGABIT)
        given.setdefault(K_max, np.maximum(4 * given[K_min], 1))
        given.setdefault(R_ai, 4e-4 * rate)
        header, ack = header_and_ack(self._scheme)
        given[T] = self.longest_path() * (2 * self.link_delay + PAYLOAD / rate)
        return given | {L: PAYLOAD + header, A: ack}

    def check(self) -> None:
        given = self.givens()
        if np.any(given[K_max] <= given[K_min]):
            raise FabriclabError(f"ecn_max must be above ecn_min, which is {units.show(np.max(given[K_min]), 'B')}")
        if np.any(self.minimum_rate > self.link_rate):
            raise FabriclabError("minimum_rate is above link_rate; lower it")
        if np.any(given[B] <= (set_aside := self.most_ports() * (given[H] + RESERVE))):
            raise FabriclabError(
                f"buffer: {units.show(np.min(given[B]), 'B')} leaves nothing to share, since the ports set aside "
                f"{units.show(np.max(set_aside), 'B')} as headroom and reserve"
            )

    def caveats(self) -> Iterable[tuple[Numeric, str]]:
        yield self.scheme == "fncc", NO_OUTSIDE_TABLE
        yield SCHEMES[self.scheme] not in BUILT_IN, "the formulas are those of a built-in scheme with the same feedback"

    def __getstate__(self) -> tuple[dict[str, Any], Scheme | None]:
        """A scheme of the user's goes along to a worker, where nobody has registered it."""
        scheme = SCHEMES[self.scheme]
        return vars(self), None if scheme in BUILT_IN else scheme

    def __setstate__(self, state: tuple[dict[str, Any], Scheme | None]) -> None:
        values, scheme = state
        vars(self).update(values)
        if scheme:
            register_scheme(scheme)

    @property
    def _scheme(self) -> Scheme:
        scheme = SCHEMES[self.scheme]
        plain = scheme.feedback == "ack_telemetry" and not self.ack_telemetry
        return dataclasses.replace(scheme, feedback="telemetry") if plain else scheme

    def _settings(self, values: Sequence[float] | None = None) -> Settings:
        """At a single point, or from the values of KNOBS."""
        if values is None:
            given = self._givens_at_a_point()
            values = [given[symbol] for symbol in KNOBS]
        return Settings(self._scheme, *map(float, values), float(self.scheme == "fncc" and self.last_hop_speedup))  # type: ignore[call-arg]

    def _pointwise(self, function: Callable[..., float]) -> Callable[..., Numeric]:
        """`function(settings, ...)` over arrays of the values of KNOBS and of its other arguments."""
        count = len(KNOBS)
        return np.vectorize(
            lambda *values: function(self._settings(values[:count]), *map(float, values[count:])), [float]
        )

    @property
    def _replications(self) -> int:
        """Only ECN's marks are random."""
        return 8 if self._scheme.feedback == "ecn" else 1
