"""Model versions and aliases as clients see them."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from pydantic import BaseModel, Field, field_serializer

from plaintree.errors import Notice
from plaintree.explain.importance import Importance
from plaintree.model.assessment import Metrics
from plaintree.model.model import Size
from plaintree.table.spec import HistorySpec
from plaintree_service.http.bodies import RequestModel
from plaintree_service.http.paging import Page
from plaintree_service.http.refs import MAX_VERSION
from plaintree_service.runtime.queue import Failure, Progress, Status


class Cause(StrEnum):
    """Why an alias moved."""

    FIRST_READY = "first_ready"
    PROMOTE = "promote"
    REQUEST = "request"
    VERSION_DELETED = "version_deleted"


class InputColumn(BaseModel):
    name: str
    type: str = Field(examples=["number"])


class Description(BaseModel):
    """What a version says of its model. The fields that have defaults are known once it is ready."""

    algorithm: str = Field(examples=["cart"])
    task: str = Field(examples=["classification"])
    target: str | list[str]
    columns: list[InputColumn] = Field(description="The columns that the fit could use.")
    used_columns: list[str] = Field(default=[], description="The columns that a row must have to be predicted.")
    interval_columns: list[str] | None = Field(
        default=None, description="Those that it must have for quantiles and intervals; null if the model has none."
    )
    params: dict[str, Any] = Field(default={}, description="The settings that the algorithm ran with.")
    monotone: dict[str, str] = Field(default={}, description="The directions that it keeps, by column.")
    history: dict[str, HistorySpec] = Field(
        default={}, description="The history columns that it uses. A row brings each, or `earlier` rows give it."
    )
    size: Size | None = None
    metrics: Metrics = Field(default_factory=Metrics, description="Out of sample; empty without validation.")
    details: dict[str, Any] = Field(default={}, description="What the algorithm reports, such as a pruning table.")
    warnings: list[Notice]

    @field_serializer("metrics")
    def _only_what_was_measured(self, metrics: Metrics) -> Any:
        return metrics.model_dump(mode="json", exclude_none=True, exclude_unset=True)


class _Identity(BaseModel):
    ref: str = Field(examples=["churn@1"])
    name: str = Field(examples=["churn"])
    version: int
    status: Status
    aliases: list[str] = Field(examples=[["live"]])


class ModelVersion(Description, _Identity):
    """One immutable version of a named model."""

    dataset: str | None = Field(description="The table it was fitted on; null if imported, or if that was deleted.")
    spec: dict[str, Any] | None = Field(description="The fit's settings as they were sent; null if imported.")
    progress: Progress
    error: Failure | None = Field(description="Why the fit failed.")
    created_at: datetime
    finished_at: datetime | None


class ModelPage(Page):
    models: list[ModelVersion]


class ImportanceListing(BaseModel):
    importance: list[Importance]


class AliasRequest(RequestModel):
    version: int = Field(strict=True, ge=1, le=MAX_VERSION, examples=[3])


class Alias(BaseModel):
    alias: str = Field(examples=["live"])
    version: int
    ref: str = Field(examples=["churn@3"])
    updated_at: datetime


class AliasListing(BaseModel):
    aliases: list[Alias]


class AliasChange(BaseModel):
    alias: str
    version: int | None = Field(description="Null if the alias was removed.")
    previous: int | None
    cause: Cause
    changed_at: datetime


class AliasHistory(Page):
    history: list[AliasChange]
