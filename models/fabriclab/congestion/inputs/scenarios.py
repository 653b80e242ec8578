"""The flows of the two scenarios with one bottleneck, and the times at which they are observed."""

from typing import NamedTuple

import numpy as np

from fabriclab.congestion.inputs.settings import Settings
from fabriclab.core.parameters import Array

SLOWED = 0.9  # a sender has reacted when its rate is below this share of what it was


class IncastFlows(NamedTuple):
    senders: float
    flow_size: float

    def sample_times(self, settings: Settings) -> Array:
        """The times of a trace: half as long again as the link needs to carry all the flows."""
        end = 1.5 * self.senders * self.flow_size / settings.link_rate + 4 * settings.link_delay
        return np.linspace(0, 1, 501) * end


class JoinTimes:
    """When a flow joins another. All is stretched if a round trip is so long that the first would not have settled."""

    def __init__(self, settings: Settings) -> None:
        unit = max(50e-6, 3 * settings.round_trip)
        self.join = 6 * unit  # when the second flow starts
        self.before = unit  # for how long before that the first flow's usual rate is measured
        self.window = 5 * unit  # for how long after the onset the queue is watched
        self.sizes = np.array([16, 8]) * unit * settings.link_rate  # of the flows, so that both outlast the window
        self.samples = np.linspace(-0.1, 5, 511) * unit  # the times of a trace, from the onset
