"""Runs a compiled model: its inputs, its steps, its state."""
