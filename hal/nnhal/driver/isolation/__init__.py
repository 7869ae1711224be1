"""Runs a model's drivers in a worker process. `docs/isolation.md` has the rules."""
