"""Keys as clients see them."""

from datetime import datetime

from pydantic import BaseModel, Field

from plaintree_service.http.access import KeyScope
from plaintree_service.http.bodies import RequestModel
from plaintree_service.http.paging import Page
from plaintree_service.http.refs import NAME_PATTERN, NAME_RULE


class KeyRequest(RequestModel):
    name: str = Field(pattern=NAME_PATTERN, description=NAME_RULE, examples=["checkout"])
    scopes: list[KeyScope] = Field(min_length=1, fail_fast=True, examples=[["predict"]])


class Key(BaseModel):
    name: str = Field(examples=["checkout"])
    scopes: list[KeyScope]
    created_at: datetime
    revoked_at: datetime | None


class CreatedKey(Key):
    key: str = Field(description="The secret. Only its hash is stored, so it cannot be shown again.")


class KeyPage(Page):
    keys: list[Key]
