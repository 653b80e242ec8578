"""Symbols and expressions, as the notebooks show them."""
