"""A driver on another machine, which `nnhal-agent` serves on a command's standard streams."""
