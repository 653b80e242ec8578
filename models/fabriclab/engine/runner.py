"""What a schedule's two transports share: the costs of a message, the ranks' state, and the loop round a kernel."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fabriclab.core.errors import FabriclabError
from fabriclab.core.parameters import Array
from fabriclab.engine.records import i8, record
from fabriclab.engine.schedule import Round, packed

TIMES = ("latency", "overhead", "gap")
PER_BYTE = ("gap_per_byte", "overhead_per_byte", "latency_per_byte")
_WHOLE = (*TIMES, "call")  # that is paid once at each end, and not for a handshake's messages
_COST = record((" ".join(_WHOLE), i8), ("min_size " + " ".join(PER_BYTE), float))
TICKS = 1e12  # a second
_LONGEST = 1e6  # seconds
_EVENTS_AT_A_TIME = 2**20


class Wires(NamedTuple):
    """What a message costs. `remote` has a value for each regime under `min_size` and each name of a cost."""

    remote: Mapping[str, Any]
    local: Mapping[str, Any]
    eager_limit: float
    handshake: bool
    ranks_per_node: int = 1


class Outcome(NamedTuple):
    finish: Array  # for each rank
    began: Array  # [piece of work, rank]


def refuse_if_endless(seconds: float) -> None:
    if seconds > _LONGEST / 10:
        raise FabriclabError("this takes days of simulated time, which the simulator's clock cannot hold")


def prepared(kernels: Any, rounds: Sequence[Round], work: Array, wires: Wires, loops: int) -> dict[str, Any]:
    """The fields that every transport's world has, with the `EVENT` and `RANK` records of its kernels."""
    from fabriclab.engine.kernels.agenda import empty_agenda

    count = work.shape[1]
    schedule = packed(rounds, count)
    costs = np.zeros((2, len(wires.remote["min_size"])), _COST)
    costs["min_size"] = wires.remote["min_size"]
    refuse_if_endless(work.max(initial=0))
    for row, given in zip(costs, (wires.local, wires.remote), strict=True):
        for name in (*_WHOLE, *PER_BYTE):
            value = np.asarray(given.get(name, 0))
            refuse_if_endless(value.max() * (1 if name in _WHOLE else schedule.moves["size"].max()))
            row[name] = np.minimum(value, _LONGEST) * TICKS + 0.5 * (name in _WHOLE)
    ranks = np.zeros(count, kernels.RANK)
    ranks["row"], ranks["node"] = -1, np.arange(count) // wires.ranks_per_node
    return {
        "agenda": empty_agenda(kernels.EVENT, 4 * count + 1024),
        **schedule._asdict(),
        "ranks": ranks,
        "costs": costs,
        "work": np.rint(work * TICKS).astype(i8, order="C"),
        "loops": int(loops),
        "eager_limit": float(wires.eager_limit),
        "handshake": bool(wires.handshake),
    }


def run(
    world: Any,
    advance: Callable[[Any, int], int],
    report: Callable[[float], object],
    make_room: Callable[[Any], Any] = lambda world: world,
) -> Outcome:
    """Play a world to its end. `advance` returns whenever it needs more room."""
    from fabriclab.engine.kernels.agenda import enlarged
    from fabriclab.engine.kernels.schedule import start

    start(world)
    ranks, now, made = world.ranks, 0, 0
    while now >= 0:
        refuse_if_endless(now / TICKS / 10)
        if world.agenda.tally["spare"][0] <= 2 * len(ranks):
            world = world._replace(agenda=enlarged(world.agenda, len(world.agenda.events)))
        now = advance(world := make_room(world), _EVENTS_AT_A_TIME)
        report(world.agenda.tally["made"][0] - made)
        made = world.agenda.tally["made"][0]
    if (stuck := ranks["loop"] < world.loops).any():
        raise RuntimeError(f"the schedule deadlocks: rank {np.argmax(stuck)} never ends round {ranks['row'][stuck][0]}")
    return Outcome(ranks["cpu"] / TICKS, world.work / TICKS)
