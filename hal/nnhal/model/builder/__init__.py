"""The builder, in layers: each module adds one kind of method to the one before."""
