"""A schedule under the rules of LogGOPS, event by event. Times are in picoseconds.

A rank's CPU and each direction of a node's NIC are free from some time on. A message is taken in as soon as CPU and NIC
allow, whether or not its receive is posted. Only the payload after a handshake lands by RDMA, without the CPU.
"""

from typing import NamedTuple

from fabriclab.core.parameters import Array
from fabriclab.engine.jit import kernel, subroutine
from fabriclab.engine.kernels.agenda import Agenda, append, free_event, pop, put, put_back, take
from fabriclab.engine.kernels.schedule import (
    END_OF_TIME,
    EVENT_FIELDS,
    POST,
    RANK_FIELDS,
    RETRY,
    SEND,
    SEND_AND_POST,
    WIRE,
    WORK,
    address,
    complete,
    compute,
    costs_of,
    for_bytes,
    is_expected,
    is_remote,
    next_match,
    post,
    queue,
    sent,
)
from fabriclab.engine.records import LIST, Record, i8, record, u4

DRAINED, MESSAGE, REQUEST, CLEARANCE, LANDED, PAYLOAD = range(4, 10)

EVENT = record(*EVENT_FIELDS)
RANK = record(*RANK_FIELDS, ("inbox", LIST), ("front", u4))
NIC = record(("sending receiving", i8))


class World(NamedTuple):
    agenda: Agenda
    rows: Array
    moves: Array
    ranks: Array
    nics: Array
    costs: Array  # [within a node or not, regime]
    work: Array  # [piece, rank]: its length, and once it has begun, when
    loops: int
    eager_limit: float
    handshake: bool


@subroutine
def _transmit(world: World, index: int, kind: int, start: int, cost: Record) -> None:
    """The event becomes a message on its way to the peer."""
    event = world.agenda.events[index]
    event.kind, event.rank, event.peer = kind, event.peer, event.rank
    flight = for_bytes(event.size, cost.latency_per_byte) if kind in (MESSAGE, PAYLOAD) else 0
    put(world.agenda, index, start + cost.overhead + cost.latency + flight, WIRE)


@subroutine
def _send(world: World, index: int) -> None:
    event = world.agenda.events[index]
    who, now = event.rank, event.time
    rank = world.ranks[who]
    address(world, event)
    size = event.size
    remote = is_remote(world, event)
    cost = costs_of(world, event, remote)
    nic, eager = world.nics[rank.node], size <= world.eager_limit
    asks = world.handshake and not eager
    free = max(rank.cpu, nic.sending) if remote and not asks else rank.cpu
    if free > now:
        put_back(world.agenda, index, free, RETRY)
        return
    rank.cpu = now + cost.call + cost.overhead + (0 if asks else for_bytes(size, cost.overhead_per_byte))
    if remote and not asks:
        nic.sending = now + cost.gap + for_bytes(size, cost.gap_per_byte)
    _transmit(world, index, REQUEST if asks else MESSAGE, now + cost.call, cost)
    sent(world, who)
    if eager:
        complete(world, who)


@subroutine(inline=False)
def _match(world: World, index: int, now: int) -> None:
    """A message that has been taken in meets its receive."""
    message = world.agenda.events[index]
    who, sender = message.rank, message.peer
    rank = world.ranks[who]
    rank.expected -= 1
    if message.kind == REQUEST:
        cost, start = costs_of(world, message, is_remote(world, message)), max(rank.cpu, now)
        rank.cpu = start + cost.overhead
        _transmit(world, index, CLEARANCE, start, cost)
        return
    waiting = message.size > world.eager_limit
    free_event(world.agenda, index)
    if waiting:
        world.ranks[sender].cpu = max(world.ranks[sender].cpu, now)
        complete(world, min(who, sender))
    complete(world, max(who, sender) if waiting else who)


@subroutine
def _post(world: World, who: int, now: int) -> None:
    """Post the step's receives, and match those whose messages came first."""
    post(world, who)
    before, index = next_match(world, who, u4(0))
    while index:
        _match(world, index, now)
        before, index = next_match(world, who, before)


@subroutine
def _ready_for(world: World, message: Record) -> int:
    rank = world.ranks[message.rank]
    uses_nic = message.kind == MESSAGE and is_remote(world, message)
    return max(rank.cpu, world.nics[rank.node].receiving) if uses_nic else rank.cpu


@subroutine
def _arrive(world: World, index: int) -> None:
    """Of the messages that wait for a busy rank, only the one in `front` is on the agenda. Its inbox has the rest."""
    events = world.agenda.events
    rank, now = world.ranks[events[index].rank], events[index].time
    if rank.front and rank.front != index:
        append(events, rank.inbox, index)
        return
    if _ready_for(world, events[index]) <= now:
        _take_in(world, index)
        index = pop(events, rank.inbox) if rank.inbox.first else u4(0)
    rank.front = index
    if index:
        put_back(world.agenda, index, max(now, _ready_for(world, events[index])), RETRY)


@subroutine
def _take_in(world: World, index: int) -> None:
    message = world.agenda.events[index]
    who, now, size = message.rank, message.time, message.size
    rank = world.ranks[who]
    remote = is_remote(world, message)
    cost, nic = costs_of(world, message, remote), world.nics[rank.node]
    rank.cpu = now + cost.overhead
    if message.kind == CLEARANCE:
        start = max(rank.cpu, nic.sending) if remote else rank.cpu
        drained = start + cost.gap + for_bytes(size, cost.gap_per_byte)
        rank.cpu += cost.overhead + for_bytes(size, cost.overhead_per_byte)
        if remote:
            nic.sending = drained
        _transmit(world, index, PAYLOAD, start, cost)
        queue(world, DRAINED, who, drained)
        return
    if message.kind == MESSAGE:
        rank.cpu += cost.call + for_bytes(size, max(cost.overhead_per_byte, cost.gap_per_byte))
        if remote:
            nic.receiving = now + cost.gap + for_bytes(size, cost.gap_per_byte)
    if message.kind == LANDED:
        rank.cpu += cost.call + for_bytes(size, cost.overhead_per_byte)
        free_event(world.agenda, index)
        complete(world, who)
    elif is_expected(world, message):
        _match(world, index, now)
    else:
        append(world.agenda.events, rank.unexpected, index)


@subroutine
def _land(world: World, index: int) -> None:
    """What the CPU copies overlaps the payload's arrival, so it begins that much before the last byte is in."""
    payload = world.agenda.events[index]
    remote = is_remote(world, payload)
    cost, nic = costs_of(world, payload, remote), world.nics[world.ranks[payload.rank].node]
    start = max(payload.time, nic.receiving) if remote else payload.time
    if remote:
        nic.receiving = start + cost.gap + for_bytes(payload.size, cost.gap_per_byte)
    payload.kind = LANDED
    put(world.agenda, index, start + for_bytes(payload.size, max(cost.gap_per_byte - cost.overhead_per_byte, 0)), RETRY)


@subroutine
def _drained(world: World, index: int) -> None:
    event = world.agenda.events[index]
    who = event.rank
    world.ranks[who].cpu = max(world.ranks[who].cpu, event.time)
    free_event(world.agenda, index)
    complete(world, who)


@kernel(allocates=False)
def advance(world: World, events: int) -> int:
    """Play so many events, or until the agenda needs more room. Returns the time, or -1 if nothing is left."""
    now = 0
    for _ in range(events):
        if world.agenda.tally[0].spare <= 2 * len(world.ranks) or now > END_OF_TIME:
            break
        index = take(world.agenda)
        if not index:
            return -1
        event = world.agenda.events[index]
        who, now, kind = event.rank, event.time, event.kind
        if kind == PAYLOAD:
            _land(world, index)
        elif kind >= MESSAGE:
            _arrive(world, index)
        elif kind in (SEND, SEND_AND_POST):
            _send(world, index)
        elif kind == DRAINED:
            _drained(world, index)
        elif kind == WORK:
            compute(world, index)
        else:
            free_event(world.agenda, index)
        if kind in (POST, SEND_AND_POST):
            _post(world, who, now)
    return now
