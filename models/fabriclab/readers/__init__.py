"""Users' files as tidy tables: a module to a format."""
