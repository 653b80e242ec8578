"""Timestep after timestep, with every message on the schedule runner."""
