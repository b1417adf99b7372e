"""Changing a page by hand, and measuring the result."""
