"""Faulty drivers that the conformance suite must catch. `python -m tests.mutants` tries them."""
