"""The time until the last of some messages is in: on the schedule runner, or chunk by chunk through shared memory."""

from collections import OrderedDict, deque
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from fabriclab.core.parameters import Array
from fabriclab.core.simulation import Run
from fabriclab.engine import loggops
from fabriclab.engine.schedule import COMPUTE, NOBODY, Round

if TYPE_CHECKING:
    from fabriclab.mpi.message import Message


def between_nodes(message: "Message", count: int, run: Run) -> float:
    """The mean over many pairs of ranks. Each pair uses the same buffers at both ends."""
    pairs, wires = max(1, run.length // count), message.wires()
    rank = np.arange(2 * pairs)
    receives = rank % 2 == 1
    remote = {**wires.remote, "call": message.call_cost}
    work = np.zeros((2, 2 * pairs))
    if message.handshake and message.size > message.eager_limit:
        pinning = message.registration_time + message.size * message.registration_per_byte
        each = pinning * _misses(message, pairs * count, run.rng).reshape(pairs, count)
        # A receiver registers its buffers while the sender does, but for the first, of which the request tells it.
        work[0, ~receives], work[:, receives] = each.sum(axis=1), [each[:, 1:].sum(axis=1), each[:, 0]]
        remote["overhead_per_byte"] = remote["overhead_per_byte"] * (not message.zero_copy)
    sends = Round(
        np.where(receives, NOBODY, rank + 1), np.where(receives, rank - 1, NOBODY), message.size, count, at_once=True
    )
    finish = loggops.play([COMPUTE, sends, COMPUTE], work, wires._replace(remote=remote), report=run.report).finish
    return float(finish[receives].mean())


def _misses(message: "Message", count: int, rng: np.random.Generator) -> Array:
    """Whether each of so many uses finds its buffer unregistered, from a full cache on."""
    cached = OrderedDict.fromkeys(range(min(message.registration_cache, message.buffers)))
    missed = np.zeros(count, bool)
    for at, buffer in enumerate(rng.integers(message.buffers, size=count).tolist()):
        missed[at], cached[buffer] = buffer not in cached, None
        cached.move_to_end(buffer)
        if missed[at]:
            cached.popitem(last=False)
    return missed


def within_node(message: "Message", count: int, run: Run) -> float:
    def copied(pieces: Iterable[float], slots: int, start: float = 0) -> float:
        """One core copies pieces into free slots, and the other copies them out. News of either takes the latency."""
        writer, reader, emptied = start, start, deque[float]()
        for piece in pieces:
            writer = max(writer, emptied.popleft() + message.local_latency if len(emptied) == slots else 0) + piece
            reader = max(reader, writer + message.local_latency) + piece
            emptied.append(reader)
        return reader

    call = message.local_overhead + message.call_cost
    if message.size <= min(message.eager_limit, message.cell_size):
        return copied([call + message.size / message.copy_rate] * count, message.cells)
    now, chunk = 0.0, message.copy_buffer_size
    for _ in run.chunks(count, 1, 50 * message.size / chunk):
        for _ in range(2 * message.handshake):
            now = copied([message.local_overhead], 1, now)
        chunks = (min(chunk, left) / message.copy_rate for left in range(message.size, 0, -chunk))
        now = copied(chunks, message.copy_buffers, now + call) + call
    return now
