"""Reads a `.tflite` file into plain objects."""
