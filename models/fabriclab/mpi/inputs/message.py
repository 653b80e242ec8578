"""A two-sided send, and the parts of the library that it passes through. Times are in seconds, sizes in bytes."""

from typing import NamedTuple


class Send(NamedTuple):
    """So many messages of one size, sent at once from one rank to another."""

    size: int
    messages: int
    call_cost: float  # what the language binding adds to a send, and to a receive
    eager_limit: float
    handshake: bool


class Registration(NamedTuple):
    """The buffers of a rendezvous must be registered with the NIC, and an LRU cache keeps some registered."""

    buffers: int
    cached: int
    time: float
    time_per_byte: float
    zero_copy: bool  # whether the data then go by RDMA, at no cost to the CPU


class SharedMemory(NamedTuple):
    """A small message passes through a cell, and a large one through a ring of chunks."""

    latency: float
    overhead: float
    copy_rate: float
    cell_size: float
    cells: int
    chunk_size: int
    chunks_in_flight: int
