"""The search for a page: one small tree of rules, and one line for each feature."""
