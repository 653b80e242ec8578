"""From the logs of a job to a `Timestep` that describes it."""
