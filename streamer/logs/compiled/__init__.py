"""The compiled twin of `records/`, which runs the same definitions."""
