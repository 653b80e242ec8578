"""The settings of a QsNet-like NIC."""

from typing import NamedTuple

BARRIER_RADIX = 4  # children of a node in the software barrier's tree


class Nic(NamedTuple):
    link_rate: float
    node_latency: float
    packet_size: float
    translation_entries: float
    page_size: float
    buffers: int
    miss_penalty: float
    error_rate: float
    retry_delay: float
    per_hop: float
