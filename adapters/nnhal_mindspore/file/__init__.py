"""Reads `.mindir` files, without MindSpore."""
