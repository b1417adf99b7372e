"""The one tree representation, the model around it, and its stored form."""
