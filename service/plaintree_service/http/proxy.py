"""The service's own addresses, as a caller beyond a proxy sees them."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send


@dataclass(frozen=True)
class RootPathMiddleware:
    """Puts back the prefix that a proxy has removed, for the API page, the OpenAPI document and `Location`.

    It runs inside `RequestMiddleware`, whose scopes and limits go by the path without a prefix. With uvicorn's or
    FastAPI's own `root_path`, a prefixed path would reach a route that those rules do not recognise.
    """

    app: ASGIApp
    root_path: str

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_public(message: Message) -> None:
            if message["type"] == "http.response.start" and "location" in (headers := MutableHeaders(scope=message)):
                headers["location"] = self._public(headers["location"])
            await send(message)

        if scope["type"] == "http":
            scope.update(root_path=self.root_path, path=self.root_path + scope["path"])
        await self.app(scope, receive, send_public)

    def _public(self, location: str) -> str:
        """A path alone, which is right under any scheme, host and port. The router's redirects have the prefix."""
        url = urlsplit(location)
        return url._replace(scheme="", netloc="").geturl() if url.scheme else self.root_path + location
