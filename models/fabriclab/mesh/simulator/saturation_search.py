"""The highest load whose backlog drains, by simulation.

Plain overload would not show it, since that starves some sources and feeds others. So all sources create packets by
one clock, which slows as the longest queue grows, and settles where the worst placed source just keeps up.
"""

import math
from collections.abc import Callable

import numpy as np

from fabriclab.mesh.inputs.grid import Network
from fabriclab.mesh.inputs.traffic import Traffic
from fabriclab.mesh.simulator.chip import Chip

_MOST_HOPS = 4e7  # of flits, beyond which the search is skipped
_TICK = 1e-3  # packets in a tick of the sources' clock
_BEHIND = 20  # packets by which a source lags, if it is not keeping up
_STEP = 1.04  # the factor between one rate that is tried and the next


def packets(network: Network, traffic: Traffic) -> int:
    """How many packets a node sends in the search, or 0 if the mesh is too large for one."""
    hops = network.nodes * network.packet_flits * traffic.reach
    least = max(500, 10 * network.lanes * network.buffer_flits // network.packet_flits)
    return int(max(least, min(2e6 / hops, 5000))) * (least * hops <= _MOST_HOPS)


class _Paced:
    """A mesh whose sources' rate can change as it runs. `sent` and `backlog` are in packets of the mean source."""

    def __init__(
        self, network: Network, traffic: Traffic, rng: np.random.Generator, report: Callable[[float], object]
    ) -> None:
        self.chip, self._report, self._hops = Chip(network, traffic, rng), report, network.packet_flits * traffic.reach
        self.chip.offer(_TICK)
        self._sending = np.isfinite(self.chip.cores["due"])
        self.sent = self.backlog = 0.0

    def run(self, rate: float) -> tuple[int, float]:
        """Run for a few packets. Returns the cycle, and how far the mean source has got."""
        chip = self.chip
        chip.rules["pace"], until = rate / _TICK, chip.now + math.ceil(4 / rate)
        while chip.now < until:
            self._report(len(chip.advance(until)) * self._hops)
        due = np.minimum(chip.cores["due"][self._sending], chip.rules["clock"])
        self.sent, self.backlog = due.mean() * _TICK, (chip.rules["clock"] - due.min()) * _TICK
        return chip.now, self.sent


def find(network: Network, traffic: Traffic, seed: int, report: Callable[[float], object]) -> float:
    count, flits, rng = packets(network, traffic), network.packet_flits, np.random.default_rng(seed)
    rate = _settled_rate(_Paced(network, traffic, rng, report), flits, count)
    # Where overload makes throughput collapse, the feedback settles too low, and calm starts show more to be stable.
    while rate * flits * _STEP < 1 and _keeps_up(_Paced(network, traffic, rng, report), rate * _STEP, count):
        rate *= _STEP
    return min(rate * flits, 1.0)


def _settled_rate(mesh: _Paced, flits: int, count: int) -> float:
    # The scale comes from speeding up until a source falls behind.
    rate, marks = 0.01 / flits, [(0, 0.0)]
    while mesh.backlog < _BEHIND:
        marks.append(mesh.run(rate := min(1.2 * rate, 2 / flits)))
    carried, end = _slope(marks[-3:]), mesh.sent + count
    marks = []
    while mesh.sent < end:
        marks.append(mesh.run(carried * min(1.25, math.exp(1 - 12 * mesh.backlog / count))))
    return _slope(marks[len(marks) // 3 :])


def _slope(marks: list[tuple[int, float]]) -> float:
    cycles, sent = np.transpose(marks)
    return float(np.polyfit(cycles, sent, 1)[0])


def _keeps_up(mesh: _Paced, rate: float, count: int) -> bool:
    # An overload of one step would leave a backlog of 4% of the packets.
    allowed = (_STEP - 1) * count
    while mesh.sent < count and mesh.backlog < 2 * allowed:
        mesh.run(rate)
    return mesh.backlog < allowed / 2
