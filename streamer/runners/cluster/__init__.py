"""One-shot jobs spread over a cluster: the local run's parts, as tasks."""
