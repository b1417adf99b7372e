"""Who may use the service: holders of the key or, without one, programs on this machine."""

import hmac
from functools import lru_cache
from ipaddress import IPv6Address, ip_address
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.types import Scope

from plaintree_service.settings import Settings

OPEN_PATHS = frozenset({"/", "/health", "/docs", "/openapi.json"})
STATIC_PATH = "/docs/static"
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


class Access:
    def __init__(self, settings: Settings) -> None:
        self._key = settings.api_key.get_secret_value().encode() if settings.api_key else None

    def check(self, scope: Scope, headers: dict[bytes, bytes]) -> None:
        if self._key is None:
            if reason := _why_not_local(scope, headers):
                remedy = "Set PLAINTREE_API_KEY to serve other callers."
                raise HTTPException(403, f"Without a key only local requests are answered, and {reason}. {remedy}")
            return
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() == b"bearer" and hmac.compare_digest(key.strip(), self._key):
            return
        if scope["path"] not in OPEN_PATHS and not scope["path"].startswith(f"{STATIC_PATH}/"):
            detail = "The API key is missing or wrong. Send it as `Authorization: Bearer KEY`."
            raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})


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
