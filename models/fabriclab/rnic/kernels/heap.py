"""A binary heap of times, each with its owner. Element 0 holds the heap's size, and element 1 the earliest time.

It is not the engine's agenda, for two reasons. These times are random and so come in no order, which leaves the
agenda's lanes and pool of events as pure overhead. And equal times leave here in an order set by their places in the
heap, not by when they were pushed, so a change would alter seeded results.
"""

from fabriclab.core.parameters import Array
from fabriclab.engine.jit import kernel
from fabriclab.engine.records import i8, record

DUE = record(("time", float), ("owner", i8))


@kernel(allocates=False, inline=True)
def heap_size(heap: Array) -> int:
    return heap[0].owner


@kernel(allocates=False, inline=True)
def is_due(heap: Array, now: float) -> bool:
    """Whether the earliest time has come."""
    return heap_size(heap) > 0 and heap[1].time <= now


@kernel(allocates=False, inline=True)
def push(heap: Array, time: float, owner: int) -> None:
    heap[0].owner += 1
    at = heap_size(heap)
    while at > 1 and heap[at // 2].time > time:
        heap[at] = heap[at // 2]
        at //= 2
    heap[at].time, heap[at].owner = time, owner


@kernel(allocates=False, inline=True)
def pop(heap: Array) -> tuple[float, int]:
    """Remove the earliest time, and return it with its owner."""
    earliest, last = (heap[1].time, heap[1].owner), heap_size(heap)
    heap[0].owner -= 1
    at = 1
    while 2 * at < last:
        child = 2 * at
        if child + 1 < last and heap[child + 1].time < heap[child].time:
            child += 1
        if heap[child].time >= heap[last].time:
            break
        heap[at] = heap[child]
        at = child
    heap[at] = heap[last]
    return earliest
