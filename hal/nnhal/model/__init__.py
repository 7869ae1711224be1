"""A model as its users see it, and its file."""
