"""Running a job once: from its options to sources, a format and sinks, and then to a commit."""
