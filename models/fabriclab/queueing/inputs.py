"""One queue to simulate."""

from typing import NamedTuple


class Station(NamedTuple):
    """The servers, their buffer and their arrivals. Time is in mean service times."""

    load: float  # arrivals in a mean service time
    service_cv: float
    servers: int
    buffer: float  # infinite if there is no limit
