"""The valid keys, in memory, so that checking one never waits for the database."""

import asyncio
from typing import Annotated

from plaintree_service.database.engine import Database
from plaintree_service.http.access import ADMINISTRATOR, KeyHolder, KeyScope
from plaintree_service.keys import store
from plaintree_service.runtime.polling import POLL_SECONDS
from plaintree_service.runtime.state import instance_of
from plaintree_service.settings import Settings

_INCLUDES = {KeyScope.WRITE: {KeyScope.WRITE, KeyScope.READ}, KeyScope.ADMIN: set(KeyScope)}


class KeyCache:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._database, self._revision, self._reading = database, 0, asyncio.Lock()
        self._holders: dict[bytes, KeyHolder] = {}
        if settings.api_key:
            digest = store.digest(settings.api_key.get_secret_value().encode())
            self._holders[digest] = KeyHolder(ADMINISTRATOR, frozenset(KeyScope))
        self.required = bool(self._holders)
        """Whether callers need a key. Once a named key has existed, they always do."""

    def holder(self, secret: bytes) -> KeyHolder | None:
        """The lookup is by digest, so its timing reveals nothing about a key."""
        return self._holders.get(store.digest(secret))

    async def wait_for_holder(self, secret: bytes) -> KeyHolder | None:
        """Look again after the next poll, since another process may have made the key a moment ago."""
        if secret.startswith(store.PREFIX.encode()):
            await asyncio.sleep(2 * POLL_SECONDS)
        return self.holder(secret)

    async def refresh(self) -> None:
        async with self._reading:
            for revision, digest, key in await self._database.read(store.changed, self._revision):
                self._revision, self.required = revision, True
                if key.revoked_at:
                    self._holders.pop(digest, None)
                else:
                    scopes = frozenset(each for scope in key.scopes for each in _INCLUDES.get(scope, {scope}))
                    self._holders[digest] = KeyHolder(key.name, scopes)


KeyCacheDep = Annotated[KeyCache, instance_of(KeyCache)]
