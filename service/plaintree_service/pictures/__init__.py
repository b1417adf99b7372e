"""Pictures of a model, and its card."""
