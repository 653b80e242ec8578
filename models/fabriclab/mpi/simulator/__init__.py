"""One replication of the mechanism, played out without the formulas."""
