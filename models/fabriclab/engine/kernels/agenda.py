"""A queue of events in order of time, then of making.

Ranks that move in step make events in the order in which they fall due, and those wait in plain lists. Only the
rest need the heap.
"""

from typing import NamedTuple

import numpy as np

from fabriclab.core.parameters import Array
from fabriclab.engine.jit import subroutine
from fabriclab.engine.records import LIST, Record, i8, record, u4

LANES = 3
_TALLY = record(("made free spare heaped", i8))


class Agenda(NamedTuple):
    events: Array  # records with `time`, `order` and `next`. Element 0 is unused, so 0 ends a list
    heap: Array
    lanes: Array
    tally: Array


def empty_agenda(event: np.dtype, room: int) -> Agenda:
    return enlarged(Agenda(np.zeros(1, event), np.zeros(1, u4), np.zeros(LANES, LIST), np.zeros(1, _TALLY)), room)


def enlarged(agenda: Agenda, room: int) -> Agenda:
    """The same with `room` more events."""
    before, tally = len(agenda.events), agenda.tally[0]
    events = np.concatenate([agenda.events, np.zeros(room, agenda.events.dtype)])
    events["next"][before:] = np.append(np.arange(before + 1, before + room), tally["free"])
    tally["free"], tally["spare"] = before, tally["spare"] + room
    return agenda._replace(events=events, heap=np.concatenate([agenda.heap, np.zeros(room, u4)]))


@subroutine
def append(items: Array, queue: Record, index: int) -> None:
    items[index].next = 0
    if queue.first:
        items[queue.last].next = index
    else:
        queue.first = index
    queue.last = index


@subroutine
def pop(items: Array, queue: Record) -> int:
    index = queue.first
    queue.first = items[index].next
    return index


@subroutine
def new_event(agenda: Agenda) -> int:
    tally = agenda.tally[0]
    index = u4(tally.free)
    tally.free, tally.spare = agenda.events[index].next, tally.spare - 1
    return index


@subroutine
def free_event(agenda: Agenda, index: int) -> None:
    tally = agenda.tally[0]
    agenda.events[index].next, tally.free, tally.spare = tally.free, index, tally.spare + 1


@subroutine
def _before(agenda: Agenda, one: int, other: int) -> bool:
    a, b = agenda.events[one], agenda.events[other]
    return (a.time < b.time) | ((a.time == b.time) & (a.order < b.order))


@subroutine
def put(agenda: Agenda, index: int, time: int, lane: int) -> None:
    """Queue an event behind all that are due at the same time."""
    tally = agenda.tally[0]
    agenda.events[index].order = tally.made
    tally.made += 1
    put_back(agenda, index, time, lane)


@subroutine
def put_back(agenda: Agenda, index: int, time: int, lane: int) -> None:
    """Queue an event that keeps its place among those of the same time."""
    agenda.events[index].time = time
    queue = agenda.lanes[lane]
    if not queue.first or _before(agenda, queue.last, index):
        append(agenda.events, queue, index)
        return
    agenda.tally[0].heaped += 1
    at = u4(agenda.tally[0].heaped)
    while at > 1 and _before(agenda, index, agenda.heap[u4(at >> 1)]):
        agenda.heap[at] = agenda.heap[u4(at >> 1)]
        at = u4(at >> 1)
    agenda.heap[at] = index


@subroutine
def take(agenda: Agenda) -> int:
    """The earliest event, or 0 if there is none."""
    best, where = (agenda.heap[1] if agenda.tally[0].heaped else u4(0)), LANES
    for lane in range(LANES):
        first = agenda.lanes[lane].first
        if first and (not best or _before(agenda, first, best)):
            best, where = first, lane
    if where < LANES:
        pop(agenda.events, agenda.lanes[where])
    elif best:
        _drop_top(agenda)
    return best


@subroutine
def _drop_top(agenda: Agenda) -> None:
    heap, size = agenda.heap, agenda.tally[0].heaped - 1
    last, at = heap[u4(size + 1)], u4(1)
    agenda.tally[0].heaped = size
    while 2 * at <= size:
        child = u4(2 * at)
        child = u4(child + (child < size and _before(agenda, heap[u4(child + 1)], heap[child])))
        if _before(agenda, last, heap[child]):
            break
        heap[at], at = heap[child], child
    heap[at] = last
