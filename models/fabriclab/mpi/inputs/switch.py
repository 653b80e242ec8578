"""An allreduce in a tree of switches, in terms of its packets."""

from typing import NamedTuple


class SwitchTree(NamedTuple):
    """Times are in seconds."""

    hosts: int
    radix: int  # children of a switch
    packets: int  # in the vector
    window: int  # packets that a host has outstanding
    call_time: float  # before a host's first packet
    host_time: float  # for a host to pack one packet
    wire_time: float  # for a link to send one
    link_delay: float
    pipeline_latency: float
