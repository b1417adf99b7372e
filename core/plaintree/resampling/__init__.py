"""Folds, held-out losses and class rebalancing, for learners and assessment alike."""
