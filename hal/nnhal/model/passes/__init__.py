"""Rewrites that make a graph cheaper, or simpler for a device, and keep its meaning."""
