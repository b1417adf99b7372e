"""Submitting fits, and running them in order."""
