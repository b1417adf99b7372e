"""Named API keys."""
