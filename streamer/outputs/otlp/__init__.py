"""Traces as OTLP/JSON, and posting them."""
