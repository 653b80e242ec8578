"""One replication of the mechanism, packet by packet, played out without the formulas."""

from fabriclab.congestion.simulator.network import packet_hops

__all__ = ["packet_hops"]
