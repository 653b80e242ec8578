"""The timesteps in symbols."""
