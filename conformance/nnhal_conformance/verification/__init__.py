"""What the results must be."""
