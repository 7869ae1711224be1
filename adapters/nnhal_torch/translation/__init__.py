"""Runs an FX graph on tensors that have no data, and builds an operator for each call it makes."""
