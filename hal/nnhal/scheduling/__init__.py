"""Decides when each call gets its devices, and on which thread it runs."""
