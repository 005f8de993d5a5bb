"""Archive formats. Each module has an `ARCHIVE`, and a line in `registry.ARCHIVES`."""
