"""Folds and losses, for learners and assessment alike."""
