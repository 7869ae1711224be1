"""The conformance suite for nnhal drivers. `docs/conformance.md` describes it."""
