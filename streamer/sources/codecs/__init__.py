"""Compression formats. Each module has a `CODEC`, and a line in `registry.CODECS`."""
