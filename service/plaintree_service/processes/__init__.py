"""Work that is too slow or too risky for the serving process."""
