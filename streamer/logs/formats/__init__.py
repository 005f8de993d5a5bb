"""Formats that are read by code, because a record nests its spans or has no keys."""
