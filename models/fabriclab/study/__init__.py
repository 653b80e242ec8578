"""The verbs that work on any model."""
