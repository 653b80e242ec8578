"""How much worse the network may be before a timestep suffers, and how much a perfect one would gain."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from fabriclab.core.model import Model
from fabriclab.core.parameters import Array
from fabriclab.core.simulation import setting

_COSTS = ("latency", "overhead", "gap", "gap_per_byte", "overhead_per_byte")
_TRIED = 24  # values in each pass of a search
_PASSES = 3


def headroom(step: Model, slowdown: float) -> pd.DataFrame:
    """For a `Timestep`; its method of this name says what the columns mean."""
    step = step.relaxed({"network": vars(step)["network"].plain()})
    own, limit = step.settings(), (1 + setting("slowdown", slowdown, positive=True)) * step.predict().step_time

    def too_slow(name: str, value: Array) -> Array:
        return np.greater(step.relaxed({name: value}).predict().step_time, limit)

    added = _least(
        lambda more: too_slow("network.latency", own["network.latency"] + more), 1e-10, 100, step.array_shape
    )
    slower = _least(
        lambda more: too_slow("network.gap_per_byte", own["network.gap_per_byte"] * (1 + more)),
        1e-4,
        1e8,
        step.array_shape,
    )
    without = dict.fromkeys(["network.regimes", "allreduce_noise", "nic", "congestion", "topology", "switch"])
    perfect = step.relaxed(without | {f"network.{name}": 0.0 for name in _COSTS}).predict()
    columns = {
        "latency_headroom": added,
        "bandwidth_headroom": 1 - 1 / (1 + slower),
        "perfect_step_time": perfect.step_time,
        "perfect_ns_per_day": perfect.ns_per_day,
    }
    table = pd.DataFrame({name: np.broadcast_to(each, step.array_shape).ravel() for name, each in columns.items()})
    table.attrs["units"] = {"latency_headroom": "s", "perfect_step_time": "s"}
    return table


def _least(holds: Callable[[Array], Array], low: float, high: float, shape: tuple[int, ...]) -> Array:
    """At each point, the least value at which something holds, to 0.1%; infinity if none up to `high` does.

    A prediction costs about the same for many values as for one, so each pass tries many.
    """
    ends, found = (np.full(shape, low), np.full(shape, high)), np.full(shape, True)
    for _ in range(_PASSES):
        values = np.geomspace(*ends, _TRIED)
        held = holds(values)
        first, found = np.maximum(held.argmax(axis=0), 1), found & held.any(axis=0)
        ends = (np.take_along_axis(values, (first - 1)[None], 0)[0], np.take_along_axis(values, first[None], 0)[0])
    return np.where(found, np.sqrt(ends[0] * ends[1]), np.inf)
