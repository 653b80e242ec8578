"""One replication of the mechanism, packet by packet, played out without the formulas."""
