"""Plain records that the formulas and the simulator both start from."""
