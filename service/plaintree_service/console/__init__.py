"""The web console: static files, and a client of the same API."""
