"""Policies as clients see them."""

from datetime import datetime

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from plaintree.explain.preview import Preview
from plaintree.predict.policy import Policy
from plaintree_service.http.paging import Page
from plaintree_service.http.refs import NAME_PATTERN, NAME_RULE

_EXAMPLE_BANDS: list[JsonValue] = [
    {"name": "allow"},
    {"name": "review", "capacity": 0.05},
    {"name": "block", "min_score": 0.9},
]


class PolicyRequest(Policy):
    model_config = ConfigDict(json_schema_extra={"examples": [{"name": "claims", "bands": _EXAMPLE_BANDS}]})

    name: str = Field(pattern=NAME_PATTERN, description=NAME_RULE)


class PolicyVersion(BaseModel):
    """One immutable version of a named policy."""

    ref: str = Field(examples=["claims@2"])
    name: str
    version: int
    policy: Policy | None = Field(description="In a listing it is null if its overrides are long; get it by its ref.")
    created_at: datetime
    retired_at: datetime | None = Field(description="From then on it decides nothing.")


class PolicyPage(Page):
    policies: list[PolicyVersion]


class PolicyPreview(Preview):
    policy: str = Field(examples=["claims@2"])
    model: str = Field(examples=["fraud@1"])
