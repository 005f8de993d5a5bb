"""Span lines to call trees. No I/O."""
