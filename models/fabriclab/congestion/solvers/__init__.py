"""The numerical side of a prediction."""
