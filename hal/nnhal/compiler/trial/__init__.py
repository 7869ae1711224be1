"""Tries an accelerator that nobody named or certified against `cpu`, before a model gets it."""
