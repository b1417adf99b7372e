"""Learners of several trees: forests, boosting and nested dichotomies."""
