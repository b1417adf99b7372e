"""Policies as clients see them."""

from datetime import datetime

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from plaintree.explain.preview import Preview
from plaintree.predict.policy import LARGEST_COST, Policy
from plaintree_service.http.bodies import RequestModel
from plaintree_service.http.examples import EXAMPLE_MODEL
from plaintree_service.http.paging import Page
from plaintree_service.http.refs import NAME_PATTERN, NAME_RULE

MODEL_HELP = "The ref of a model."
DATASET_HELP = "The id of a stored table to decide, with its real amounts and the overrides."
AMOUNT_HELP = "Without a table: one amount to assume for every row."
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


class PreviewRequest(RequestModel):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"model": EXAMPLE_MODEL, "policy": {"bands": _EXAMPLE_BANDS}}]}
    )

    policy: Policy
    model: str = Field(description=MODEL_HELP)
    dataset: str | None = Field(default=None, description=DATASET_HELP)
    amount: float | None = Field(default=None, ge=0, le=LARGEST_COST, description=AMOUNT_HELP)


class PolicyPreview(Preview):
    policy: str | None = Field(description="Null for one that is not stored.", examples=["claims@2"])
    model: str = Field(examples=["fraud@1"])
