"""The only state of the service: SQLite or PostgreSQL."""
