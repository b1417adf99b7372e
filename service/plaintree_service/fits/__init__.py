"""Fitting new model versions."""
