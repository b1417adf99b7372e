"""A model outside the service: as SQL, as a Python function, and the JSON Schema of its rows."""
