"""TensorFlow graphs as plain Python objects, and what flows along their edges."""
