"""First-in, first-out lists and pools of unused records, on which the event queues are built.

Both are linked through the `next` field of an array of records. Element 0 of the array is unused, so 0 ends a list.
"""

from fabriclab.core.parameters import Array
from fabriclab.engine.jit import subroutine
from fabriclab.engine.records import Record, u4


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
    """Remove the first item of a list that is not empty, and return its index."""
    index = queue.first
    queue.first = items[index].next
    return index


@subroutine
def allocate(items: Array, pool: Record) -> int:
    """Take an unused item. `pool.free` is the first of those, and `pool.spare`, their number, must not be 0."""
    index = u4(pool.free)
    pool.free, pool.spare = items[index].next, pool.spare - 1
    return index


@subroutine
def release(items: Array, pool: Record, index: int) -> None:
    items[index].next, pool.free, pool.spare = pool.free, index, pool.spare + 1
