"""Every policy, in memory, so that a decision does not wait for the database."""

import asyncio
from typing import Annotated

from plaintree_service.database.engine import Database
from plaintree_service.http.refs import LIVE, Ref
from plaintree_service.policies import store
from plaintree_service.policies.schemas import PolicyVersion
from plaintree_service.runtime.state import instance_of


class PolicyCache:
    def __init__(self, database: Database) -> None:
        self._database, self._revision, self._reading = database, 0, asyncio.Lock()
        self._policies: dict[Ref, PolicyVersion] = {}

    async def get(self, text: str) -> PolicyVersion:
        """One that another process made a moment ago is found in the database."""
        ref = store.parse_ref(text)
        return self._policies.get(ref) or await self._database.read(store.get, ref)

    async def refresh(self) -> None:
        async with self._reading:
            for revision, policy in await self._database.read(store.newer_than, self._revision):
                self._revision = revision
                self._policies |= {Ref(policy.name, policy.version): policy, Ref(policy.name, LIVE): policy}


PolicyCacheDep = Annotated[PolicyCache, instance_of(PolicyCache)]
