"""Evaluates a MindIR program, with the builder's values in place of tensors."""
