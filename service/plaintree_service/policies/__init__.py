"""Decision policies, versioned apart from the models."""
