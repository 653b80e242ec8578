"""The symbols and expressions of the topologies' predictions."""
