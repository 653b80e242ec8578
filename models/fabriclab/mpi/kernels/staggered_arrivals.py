"""The recurrence over rounds and ranks that gives the times of ranks that arrive apart.

A rank sends when it has its last round's message. But it also takes in whatever later rounds have sent it meanwhile,
and so the recurrence is repeated, each pass with the arrivals that the one before has found.
"""

from typing import NamedTuple

import numpy as np

from fabriclab.core.parameters import Array
from fabriclab.engine.jit import kernel
from fabriclab.engine.records import Record

_PASSES = 6


class Pass(NamedTuple):
    terms: Array  # [round, between nodes or not]
    source: Array  # [rank, round]
    arrival: Array  # [rank, round]: inf if it has no message, or none is known yet
    taken: Array  # [rank, round]: when that message's receipt began, or inf
    clocks: Array  # [rank]
    per_node: int


@kernel(allocates=False, inline=True)
def _terms(now: Pass, at: int, one: int, other: int) -> Record:
    return now.terms[at, int(one // now.per_node != other // now.per_node)]


@kernel(allocates=False, inline=True)
def _earliest(now: Pass, rank: int, first: int) -> int:
    """The round, from `first` on, whose message comes first of those not taken in; or -1."""
    best, time = -1, np.inf
    for at in range(first, now.arrival.shape[1]):
        if now.arrival[rank, at] < time and now.taken[rank, at] == np.inf:
            best, time = at, now.arrival[rank, at]
    return best


@kernel(allocates=False, inline=True)
def _take(now: Pass, rank: int, at: int) -> None:
    clock, terms = now.clocks[rank], _terms(now, at, rank, now.source[rank, at])
    start = max(0 if terms.a else clock.cpu, clock.receiving, now.arrival[rank, at])  # RDMA waits for no CPU
    now.taken[rank, at], clock.receiving = start, start + terms.x
    clock.cpu = max(start + terms.r, clock.cpu + terms.s)


@kernel(allocates=False, inline=True)
def _catch_up(now: Pass, rank: int, first: int, until: float) -> None:
    """Take in what can be begun before that time, and what was sent before the rank's last round ended."""
    clock = now.clocks[rank]
    while True:
        at = _earliest(now, rank, first)
        if at < 0:
            return
        start = max(clock.cpu, clock.receiving, now.arrival[rank, at])
        sent = now.arrival[rank, at] - _terms(now, at, rank, now.source[rank, at]).w
        if start >= until and not (start <= max(until, clock.cpu) and sent <= clock.freed):
            return
        _take(now, rank, at)


@kernel(allocates=False, inline=True)
def _round(now: Pass, to: Array, at: int, blocking: bool) -> None:
    clocks = now.clocks
    for rank in range(len(to)):
        clocks[rank].posted = clocks[rank].cpu if blocking or at == 0 else clocks[rank].posted
    for rank, peer in enumerate(to):
        if peer >= 0:
            clock, terms = clocks[rank], _terms(now, at, rank, peer)
            _catch_up(now, rank, at * blocking, clock.sending)
            start = max(clock.cpu + terms.a / 2, clocks[peer].posted) + terms.a / 2 if terms.a else clock.cpu
            start = max(start, clock.sending)
            clock.cpu, clock.sending, clock.freed = start + terms.s, start + terms.x, start
            now.arrival[peer, at] = start + terms.w
    if not blocking:
        return
    for rank in range(len(to)):
        while now.source[rank, at] >= 0 and now.taken[rank, at] == np.inf:
            _take(now, rank, _earliest(now, rank, at))
            clocks[rank].freed = now.taken[rank, at]
    for rank, peer in enumerate(to):
        if peer >= 0 and now.terms[at, 1].waits:
            done = (
                clocks[rank].sending if _terms(now, at, rank, peer).a else max(now.taken[peer, at], clocks[peer].posted)
            )
            _catch_up(now, rank, at, done)
            clocks[rank].cpu, clocks[rank].freed = max(clocks[rank].cpu, done), max(clocks[rank].freed, done)


@kernel
def finish_times(ready: Array, to: Array, now: Pass, blocking: bool) -> Array:
    """`to[round, rank]` is negative for a rank that sends nothing. Unless `blocking`, sends wait for no message."""
    before, finish = ready, ready
    for _ in range(_PASSES):
        now.taken[:] = np.inf
        for rank, clock in enumerate(now.clocks):
            clock.cpu, clock.sending, clock.receiving, clock.freed = ready[rank], 0, 0, -1
        for at in range(len(to)):
            _round(now, to[at], at, blocking)
        before, finish = finish, np.empty_like(ready)
        for rank in range(len(ready)):
            _catch_up(now, rank, 0, np.inf)
            finish[rank] = now.clocks[rank].cpu
        if np.array_equal(before, finish):
            break
    # Passes that have not settled fall on either side.
    return (before + finish) / 2
