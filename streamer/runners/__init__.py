"""Ways to run a job. `oneshot`, `daemon` and `cluster` share the modules beside them, and never import each other."""
