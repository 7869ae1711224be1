"""Architectures drawn by a seed, with random weights, for timing and for the coverage table."""
