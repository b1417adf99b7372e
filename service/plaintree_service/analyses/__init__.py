"""Evaluating a model on a new table, and the long analyses that refit it."""
