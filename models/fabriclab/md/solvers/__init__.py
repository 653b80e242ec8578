"""The numerical side of a timestep's prediction."""
