"""Fuzzing of all that nnhal parses. `docs/trust.md` describes it."""
