"""Options to a job; progress and summary."""
