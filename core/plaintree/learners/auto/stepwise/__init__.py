"""The search behind `model_tree`: splits and clipped terms, added, moved and dropped one at a time."""
