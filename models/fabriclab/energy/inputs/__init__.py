"""Plain records that the solvers and the simulator both start from."""
