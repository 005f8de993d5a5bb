"""Log formats: lines to span records. Each has a `FORMAT`, and a line in `registry.LOG_FORMATS`. No I/O."""
