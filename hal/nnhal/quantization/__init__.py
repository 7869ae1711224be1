"""Makes a model with fewer bits from one in floats."""
