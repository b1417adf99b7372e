"""Policies as clients see them."""

from datetime import datetime

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from plaintree.predict.policy import BandEffect, Policy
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
    policy: Policy
    created_at: datetime


class PolicyPage(Page):
    policies: list[PolicyVersion]


class PolicyPreview(BaseModel):
    policy: str = Field(examples=["claims@2"])
    model: str = Field(examples=["fraud@1"])
    in_sample: bool = Field(description="True if measured on the model's training rows, which flatter it.")
    bands: list[BandEffect]
