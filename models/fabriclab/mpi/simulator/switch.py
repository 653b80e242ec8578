"""An allreduce in a tree of switches, packet by packet."""

import math

import numpy as np

from fabriclab.core.simulation import Run
from fabriclab.mpi.inputs.switch import SwitchTree

_EVENTS_A_CALL = 2**20  # of the kernel, after which Python hears Ctrl-C


def allreduce_time(switches: SwitchTree, run: Run) -> float:
    """When the last host has the sum of the last packet."""
    from fabriclab.mpi.kernels.switch import Tree, send_packets

    parent: list[int] = []
    hosts = level = switches.hosts
    while level > 1:
        parent += (len(parent) + level + np.arange(level) // switches.radix).tolist()
        level = math.ceil(level / switches.radix)
    returned = np.zeros((switches.window, hosts))
    up, down, ready = np.zeros((3, len(parent) + 1))
    tree = Tree(np.array([*parent, -1]), np.full(hosts, switches.call_time), up, down, ready, returned)
    sent = 0
    for count in run.chunks(switches.packets, _EVENTS_A_CALL // hosts + 1, hosts):
        send_packets(
            tree, sent, count, switches.host_time, switches.wire_time, switches.link_delay, switches.pipeline_latency
        )
        sent += count
    return float(returned.max())
