"""Trees that split on linear combinations of features."""
