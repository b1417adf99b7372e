"""Encoded rows to `Predictions`, as arrays: outputs, leaves, contributions, decisions and quantiles."""
