"""The inner loops, which Numba compiles at their first use."""
