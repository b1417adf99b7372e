"""Access control. A request needs an API key with the right scope or, if there are no keys, must be local."""

import re
from contextvars import ContextVar
from enum import StrEnum
from functools import lru_cache
from ipaddress import IPv6Address, ip_address
from typing import NamedTuple, Protocol
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.types import Scope

# The actors that are not named keys. A key's name cannot have brackets.
ADMINISTRATOR, LOCAL, ANONYMOUS, SERVICE = "(administrator)", "(local)", "(stranger)", "(service)"


class KeyScope(StrEnum):
    """What a key may do. `write` includes `read`; `admin` includes everything, and manages keys."""

    PREDICT = "predict"
    READ = "read"
    WRITE = "write"
    ADMIN = "admin"


class KeyHolder(NamedTuple):
    name: str
    scopes: frozenset[KeyScope]


class KeyLookup(Protocol):
    """What access control needs to know about API keys."""

    required: bool

    def holder(self, secret: bytes) -> KeyHolder | None: ...

    async def wait_for_holder(self, secret: bytes) -> KeyHolder | None: ...


class Caller(NamedTuple):
    actor: str
    request_id: str | None
    client: str | None = None
    """The sender's address, or the one that a trusted proxy names."""


_NO_REQUEST = Caller(SERVICE, None)
caller = ContextVar("caller", default=_NO_REQUEST)
"""The sender of the current request, for the audit trail and the log. Worker threads inherit it."""

STATIC_PATH = "/docs/static"
# These need no key to be read, so they must hold no user data.
OPEN_PATHS = frozenset(
    {"/", "/health", "/health/live", "/v2/health/live", "/v2/health/ready", "/docs", "/openapi.json"}
)
OPEN_FOLDERS = (f"{STATIC_PATH}/", "/console/")

# Any other route needs `read` if its method is GET or HEAD, and `write` otherwise.
_SCOPES = [
    (re.compile(r"\S+ /keys.*", re.DOTALL), (KeyScope.ADMIN,)),
    (re.compile(r"POST (/predict(/file)?|/models/[^/]+/outcomes|/v2/models/.+/infer)"), (KeyScope.PREDICT,)),
    (re.compile(r"POST (/models/[^/]+/path|/policies/preview)"), (KeyScope.READ,)),
    (re.compile(r"GET /v2(/.*)?"), (KeyScope.PREDICT, KeyScope.READ)),
]
_FORWARDING_HEADERS = frozenset(
    b"forwarded via x-forwarded x-forwarded-for x-forwarded-host x-forwarded-port x-forwarded-proto x-forwarded-server"
    b" x-real-ip x-client-ip true-client-ip cf-connecting-ip".split()
)


@lru_cache(maxsize=256)
def is_loopback(host: str) -> bool:
    try:
        address = ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    return ((isinstance(address, IPv6Address) and address.ipv4_mapped) or address).is_loopback


@lru_cache(maxsize=256)
def _names_loopback(host_header: bytes) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host_header.decode('latin-1')}").hostname or "")
    except ValueError:
        return False


@lru_cache(maxsize=256)
def scopes_for(method: str, path: str) -> tuple[KeyScope, ...]:
    """The scopes of which a request needs one."""
    default = (KeyScope.READ if method in ("GET", "HEAD") else KeyScope.WRITE,)
    return next((scopes for route, scopes in _SCOPES if route.fullmatch(f"{method} {path}")), default)


async def authorize(keys: KeyLookup, scope: Scope, headers: dict[bytes, bytes]) -> str:
    """Return the actor who sent the request, or raise 401 or 403."""
    if not keys.required:
        if reason := _why_not_local(scope, headers):
            remedy = "Set PLAINTREE_API_KEY to serve other callers."
            raise HTTPException(403, f"Without a key only local requests are answered, and {reason}. {remedy}")
        return LOCAL
    method, path = scope["method"], scope["path"]
    if method in ("GET", "HEAD") and (path in OPEN_PATHS or path.startswith(OPEN_FOLDERS)):
        return ANONYMOUS
    scheme, _, secret = headers.get(b"authorization", b"").partition(b" ")
    secret = secret.strip() if scheme.lower() == b"bearer" else b""
    if not (holder := keys.holder(secret) or await keys.wait_for_holder(secret)):
        detail = "The API key is missing, wrong or revoked. Send it as `Authorization: Bearer KEY`."
        raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})
    if holder.scopes.isdisjoint(needed := scopes_for(method, path)):
        raise HTTPException(403, f"The key {holder.name} lacks the scope `{needed[0]}`. Use a key that has it.")
    return holder.name


def _why_not_local(scope: Scope, headers: dict[bytes, bytes]) -> str | None:
    client, host = scope.get("client"), headers.get(b"host", b"")
    if not client or not is_loopback(client[0]):
        return "this one comes from another machine"
    if not _names_loopback(host):
        return "this one's Host header is not a loopback address"
    if b"origin" in headers and headers[b"origin"].partition(b"://")[2].lower() != host.lower():
        return "this one comes from another site's page"
    if not _FORWARDING_HEADERS.isdisjoint(headers):
        return "this one passed through a proxy"
    return None
