"""How long a database call may wait. Past any of these, it raises one of `CONNECTION_ERRORS`."""

QUEUE_SECONDS = 5
"""For its turn, while all of a process's connections are in use."""
CONNECT_SECONDS = 5
"""For each host."""
PING_SECONDS = 3
"""For a server to answer a query that takes no work."""
STATEMENT_SECONDS = 30
"""For a lock, or for a living server to send the next part of its answer."""
LONG_SECONDS = 6 * 3600
"""The same, for migrations and the statements that grow with the prediction log."""
