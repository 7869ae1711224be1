"""The `nnhal` command."""
