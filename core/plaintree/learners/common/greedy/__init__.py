"""Compiled growth of binary trees by the best single-feature split, shared by CART and the ensembles."""
