"""The pipeline. It knows sources, formats and sinks only through `protocols`."""
