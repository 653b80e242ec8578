"""A NIC's pipeline, and the caches on whose misses it waits."""

from typing import Literal, NamedTuple

from fabriclab.rnic.inputs.cache import Cache

WindowScheduler = Literal["prepared_first", "in_order"]


class MemoryCache(NamedTuple):
    """The cache of memory regions or of page translations, in which a message also looks."""

    cache: Cache
    miss_penalty: float


class Nic(NamedTuple):
    """One NIC to simulate. After the caches, each field is the `Rnic` parameter of that name."""

    connection_cache: Cache
    memory_caches: list[MemoryCache]  # only those with more than one thing to hold
    peak_rate: float
    miss_penalty: float
    slots: int
    reorder_window: int | None
    scheduler: WindowScheduler
    pcie_bandwidth: float
    context_size: float
    base_latency: float
