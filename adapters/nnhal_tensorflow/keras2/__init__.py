"""Runs the configuration in a Keras 2 file with the layers of Keras 3."""
