"""Who is asking, for the audit trail and the log. It follows a request into the threads that it uses."""

from contextvars import ContextVar
from typing import NamedTuple

# In brackets, which the name of a key cannot have.
ADMINISTRATOR, LOCAL, ANONYMOUS, SERVICE = "(administrator)", "(local)", "(stranger)", "(service)"


class Caller(NamedTuple):
    actor: str
    request_id: str | None


_NO_REQUEST = Caller(SERVICE, None)
caller = ContextVar("caller", default=_NO_REQUEST)
