"""How a rank steps through its schedule, whatever carries its messages. Times are in picoseconds."""

from typing import Any

from fabriclab.engine.jit import kernel, subroutine
from fabriclab.engine.kernels.agenda import free_event, new_event, put, put_back
from fabriclab.engine.records import LIST, Record, i8, u1, u4
from fabriclab.engine.schedule import NOBODY

WORK, SEND, POST, SEND_AND_POST = range(4)  # a transport numbers its own kinds of event from here on
OWN, WIRE, RETRY = range(3)
END_OF_TIME = 2**61

EVENT_FIELDS = (("time order size", i8), ("next rank peer step", u4), ("kind", u1))
RANK_FIELDS = (
    ("cpu row loop repeat worked unsent unfinished expected source send_row send_repeat", i8),
    ("unexpected", LIST),
    ("step posted node", u4),
)
World = Any  # a transport's own, with an agenda, rows, moves, ranks, costs, work and loops


@subroutine
def is_remote(world: World, event: Record) -> bool:
    return world.ranks[event.rank].node != world.ranks[event.peer].node


@subroutine
def costs_of(world: World, event: Record, remote: bool) -> Record:
    regime = u4(0)
    while regime + 1 < world.costs.shape[1] and world.costs[u4(remote), u4(regime + 1)].min_size <= event.size:
        regime = u4(regime + 1)
    return world.costs[u4(remote), regime]


@subroutine
def for_bytes(size: int, per_byte: float) -> int:
    return i8(max(size - 1, 0) * per_byte + 0.5)


@subroutine
def queue(world: World, kind: int, who: int, time: int) -> None:
    index = new_event(world.agenda)
    world.agenda.events[index].kind, world.agenda.events[index].rank = kind, who
    put(world.agenda, index, time, OWN)


@subroutine
def _next_step(world: World, who: int) -> bool:
    """Move to the rank's next step, which may be empty. False at the end of the schedule."""
    rank = world.ranks[who]
    if rank.row >= 0:
        rank.repeat += 1
        if not world.rows[rank.row].at_once and rank.repeat < world.moves[rank.row, who].repeats:
            return True
    rank.row, rank.repeat = rank.row + (world.rows[rank.row].span if rank.row >= 0 else 1), 0
    rank.step += 1
    if rank.row == len(world.rows):
        rank.row, rank.loop = 0, rank.loop + 1
    return rank.loop < world.loops


@subroutine(inline=False)
def _begin(world: World, who: int) -> None:
    """Queue the operations of the rank's next step that has any."""
    rank = world.ranks[who]
    while _next_step(world, who):
        row = world.rows[rank.row]
        if row.computes:
            if world.work[rank.worked, who]:
                queue(world, WORK, who, rank.cpu)
                return
            world.work[rank.worked, who] = rank.cpu
            rank.worked += 1
            continue
        for at in range(rank.row, rank.row + row.span):
            move = world.moves[at, who]
            count = move.repeats if row.at_once else min(move.repeats, 1)
            rank.unsent += count * (move.to != NOBODY)
            rank.expected += count * (move.source != NOBODY)
        rank.unfinished, rank.send_row, rank.send_repeat = rank.unsent + rank.expected, rank.row, rank.repeat
        if rank.unfinished:
            rank.posted = 0
            queue(world, POST if not rank.unsent else SEND_AND_POST if rank.expected else SEND, who, rank.cpu)
            return


@subroutine
def complete(world: World, who: int) -> None:
    world.ranks[who].unfinished -= 1
    if not world.ranks[who].unfinished:
        _begin(world, who)


@subroutine
def _peer(world: World, first: int, drift: int) -> int:
    peer, count = first + drift, len(world.ranks)
    return peer if 0 <= peer < count else peer % count


@subroutine
def is_expected(world: World, message: Record) -> bool:
    rank = world.ranks[message.rank]
    in_step = rank.posted == message.step and rank.expected > 0
    return in_step and (rank.source == NOBODY or rank.source == message.peer)


@subroutine
def address(world: World, event: Record) -> None:
    """The event becomes its rank's next send."""
    rank = world.ranks[event.rank]
    move = world.moves[rank.send_row, event.rank]
    while move.to == NOBODY or rank.send_repeat >= move.repeats:
        rank.send_row, rank.send_repeat = rank.send_row + 1, 0
        move = world.moves[rank.send_row, event.rank]
    event.peer = _peer(world, move.to, rank.send_repeat * world.rows[rank.send_row].drift)
    event.kind, event.size, event.step = SEND, move.size, rank.step


@subroutine
def sent(world: World, who: int) -> None:
    rank = world.ranks[who]
    rank.unsent, rank.send_repeat = rank.unsent - 1, rank.send_repeat + 1
    if rank.unsent:
        queue(world, SEND, who, rank.cpu)


@subroutine
def post(world: World, who: int) -> None:
    """Post the receives of the rank's step."""
    rank = world.ranks[who]
    row, first = world.rows[rank.row], world.moves[rank.row, who].source
    rank.posted = rank.step
    rank.source = NOBODY if row.at_once else _peer(world, first, -rank.repeat * row.drift)


@subroutine
def next_match(world: World, who: int, before: int) -> tuple[int, int]:
    """Unlink the first message after `before` that came early and is now expected. Returns the one before, and it."""
    rank, events = world.ranks[who], world.agenda.events
    index = events[before].next if before else rank.unexpected.first
    while index and rank.posted and rank.expected:
        after = events[index].next
        if is_expected(world, events[index]):
            if before:
                events[before].next = after
            else:
                rank.unexpected.first = after
            if not after:
                rank.unexpected.last = before
            return before, index
        before, index = index, after
    return before, u4(0)


@subroutine
def compute(world: World, index: int) -> None:
    event = world.agenda.events[index]
    who, now = event.rank, event.time
    rank = world.ranks[who]
    if rank.cpu > now:
        put_back(world.agenda, index, rank.cpu, RETRY)
        return
    free_event(world.agenda, index)
    rank.cpu, world.work[rank.worked, who] = now + world.work[rank.worked, who], now
    rank.worked += 1
    _begin(world, who)


@kernel(allocates=False)
def start(world: World) -> None:
    for who in range(len(world.ranks)):
        _begin(world, u4(who))
