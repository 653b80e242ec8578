"""The few numbers about a traffic pattern from which a burst's formulas start."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fabriclab.mesh.inputs.grid import EAST, LOCAL, NORTH, SOUTH, WEST
from fabriclab.mesh.inputs.traffic import Traffic
from fabriclab.mesh.solvers import flows

_NEARLY_ALL = 0.999  # of a channel's flow, to allow for rounding


class Summary(NamedTuple):
    """Flows are in units of what the mean source sends."""

    busiest_flow: float
    jammed_flow: float  # what the busiest channel seems to carry in a jam
    most_hops: int
    most_inputs: int  # in use at any router
    is_permutation: bool
    weaves: bool  # flows join a row or a column at a router where others leave it


@lru_cache(1024)
def summary(traffic: Traffic) -> Summary:
    loads, turns = flows.loads(traffic), flows.turns(traffic)
    along_x, along_y = loads[..., [EAST, WEST]].max(), loads[..., [NORTH, SOUTH, LOCAL]].max()
    turning = turns[..., [EAST, WEST], NORTH:].max()
    weaves = any(
        np.any((through > 0) & (through < _NEARLY_ALL * loads[..., way]) & (through < _NEARLY_ALL * entering))
        for way in (EAST, WEST, NORTH, SOUTH)
        for through, entering in [(turns[..., way ^ 1, way], turns[..., way ^ 1, :].sum(axis=2))]
    )
    takes_turns = turning and loads.max() > 2  # two flows on a link fall into step instead
    jammed = max(loads.max(), along_x + along_y - turning * (not weaves)) if takes_turns else loads.max()
    inputs = np.count_nonzero(turns.any(axis=3), axis=2).max()
    return Summary(loads.max(), jammed, traffic.farthest, inputs, traffic.is_permutation, weaves)
