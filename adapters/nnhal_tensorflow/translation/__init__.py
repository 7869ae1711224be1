"""Walks a TensorFlow graph and builds the model."""
