"""The phases of a timestep, and which must wait for which."""

from collections.abc import Callable, Mapping
from typing import Any

Graph = Mapping[str, tuple[str, ...]]  # each phase, and those that must end before it begins


def in_turn(*phases: str) -> Graph:
    return {phase: tuple(phases[:at][-1:]) for at, phase in enumerate(phases)}


# The short-range forces run on an accelerator, beside the host's messages and its PME.
OVERLAPPED: Graph = {
    "halo": (),
    "pme": ("halo",),
    "transposes": ("pme",),
    "inner_forces": (),
    "neighbour_lists": ("halo", "inner_forces"),
    "outer_forces": ("neighbour_lists",),
    "jitter": ("outer_forces", "transposes"),
    "force_return": ("jitter",),
    "reductions": ("force_return",),
    "integration": ("reductions",),
}
IN_TURN = in_turn(*OVERLAPPED)

_AFTER_FORCES = ("other_exchanges", "reductions", "other_work")
JOB_IN_TURN = in_turn("halo", "forces", "jitter", "pme", "transposes", "force_return", *_AFTER_FORCES)
JOB_WITH_PME_RANKS: Graph = {
    **in_turn("halo", "forces", "jitter", "force_return"),
    **in_turn("pme", "transposes"),
    **in_turn(*_AFTER_FORCES),
    "other_exchanges": ("force_return", "transposes"),
}


def of_cubes(overlap: bool) -> Graph:
    return OVERLAPPED if overlap else IN_TURN


def of_job(has_pme_ranks: bool) -> Graph:
    return JOB_WITH_PME_RANKS if has_pme_ranks else JOB_IN_TURN


def starts(graph: Graph, lengths: Mapping[str, Any], latest: Callable[..., Any] = max) -> dict[str, Any]:
    """When each phase can begin, in numbers or in symbols."""
    times: dict[str, Any] = {}
    for phase, before in graph.items():
        times[phase] = latest(times[each] + lengths[each] for each in before) if before else 0
    return times
