"""Adaptive injection: a core finds its stride from how long each timestep took.

A step ends for all cores at once, so all see the same times, and keep the same stride without a message.
"""

import math
from collections.abc import Generator
from typing import Literal, NamedTuple

Injection = Literal["static", "adaptive", "best_static", "hindsight"]

PROBE_EVERY = 50  # steps between trials of a shorter stride
_PROBE_STRIDE = 0.8  # of the stride in use
_KEPT_UP = 1.05  # a step this close to what its stride alone would take met no jam
_CHANGED = 0.15  # a step this far from its expected time starts a new search
_LEAST_SURPRISE = 0.02  # one this far from it leads to a trial of a shorter stride


class Seen(NamedTuple):
    """All that a core knows of a step."""

    stride: int
    packets: int
    cycles: float

    @property
    def gaps(self) -> int:
        return max(self.packets - 1, 1)

    @property
    def excess(self) -> float:
        return self.cycles - self.gaps * self.stride

    def scaled(self, packets: int, flight: float) -> float:
        """How long it would have taken with so many packets."""
        return flight + (self.cycles - flight) * max(packets - 1, 1) / self.gaps


def strides(first: int) -> Generator[int, Seen, None]:
    """Yields each step's stride, and is sent what became of it."""
    latest = yield first
    while True:
        best, flight = yield from _search(latest)
        latest = yield from _hold(best, flight)


def _search(first: Seen) -> Generator[int, Seen, tuple[Seen, float]]:
    """Bisect for the shortest stride that the mesh keeps up with. Returns the best step, and a packet's flight time."""
    # The mesh has just carried this pace, so it will keep up, and what is left over is the last packet's flight.
    safe = yield math.ceil(first.cycles / first.gaps)
    flight = max(min(first.excess, safe.excess), 0)
    best = min(first, safe, key=lambda each: each.scaled(safe.packets, flight))
    jammed, clear = 0, safe.stride
    # No stride can beat the best step if its gaps alone take longer.
    while (clear := min(clear, int((best.cycles - flight) / best.gaps) + 1)) - jammed > 1:
        step = yield (jammed + clear + 1) // 2
        if step.cycles <= _KEPT_UP * (step.gaps * step.stride + flight):
            clear = step.stride
        else:
            jammed = step.stride
        best = min(best, step, key=lambda each: each.scaled(safe.packets, flight))
    return best, flight


def _hold(best: Seen, flight: float) -> Generator[int, Seen, Seen]:
    """Keep a stride until the load changes. Returns the step that showed the change."""
    notable, since_probe, step = _LEAST_SURPRISE, 0, best
    while True:
        before, step = step, (yield best.stride)
        surprise = abs(step.cycles / best.scaled(step.packets, flight) - 1)
        if surprise > _CHANGED or not 2 / 3 < step.packets / before.packets < 3 / 2:
            return step
        since_probe += 1
        # A lighter load hides behind a stride that is too long, and only a shorter one shows it.
        if best.stride > 1 and (surprise > notable or since_probe == PROBE_EVERY - 1):
            probe = yield int(_PROBE_STRIDE * best.stride)
            if _KEPT_UP * probe.scaled(step.packets, flight) < step.cycles:
                return probe
            notable, since_probe = notable * (2 if surprise > notable else 1), 0
