"""The search for a model of if-then rules alone, sized by inner cross-validation."""
