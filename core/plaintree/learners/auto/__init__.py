"""The default learner `auto`, and `model_tree`."""
