"""Running a job once, on this machine."""
