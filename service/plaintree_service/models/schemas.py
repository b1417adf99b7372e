"""Model versions and aliases as clients see them."""

from datetime import datetime
from enum import StrEnum
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, field_serializer, model_validator

from plaintree.editing.spec import EditSpec
from plaintree.errors import Notice
from plaintree.explain.changes import Changes
from plaintree.explain.importance import Importance
from plaintree.explain.summary import format_verdict
from plaintree.model.assessment import Metrics
from plaintree.model.model import Size
from plaintree.table.schema import Label, LossName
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
    ROLLBACK = "rollback"
    VERSION_DELETED = "version_deleted"


class InputColumn(BaseModel):
    name: str
    type: str = Field(examples=["number"])
    numbered: bool = Field(
        default=False,
        exclude_if=lambda numbered: not numbered,
        description="Present if its labels are all whole numbers.",
    )


class PageEdit(EditSpec):
    dataset: str | None = Field(
        default=None,
        description="A stored table of labelled rows that the model has not seen, to measure the new version on. By "
        "default it is measured on the rows that the model's fit held out.",
    )


class Description(BaseModel):
    """What a version says of its model. The fields that have defaults are known once it is ready."""

    algorithm: str = Field(examples=["cart"])
    task: str = Field(examples=["classification"])
    target: str | list[str]
    classes: list[Label] = Field(default=[], description="The labels that it answers with; for each target in turn.")
    positive: Label | None = Field(default=None, description="The class that policies are about, if it is settled.")
    unit: str | None = Field(default=None, description="That of a numeric target, if it has one.", examples=["hours"])
    loss: LossName = Field(default="squared", description="What it minimises, and is judged by.")
    quantile: float | None = Field(default=None, description="The level that it predicts, under the loss `quantile`.")
    protected: list[str] = Field(default=[], description="The columns that it must not use, and reports on.")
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
    edits: list[str] = Field(default=[], description="What was changed by hand since its fit, in sentences.")
    size: Size | None = None
    metrics: Metrics = Field(default_factory=Metrics, description="Out of sample; empty without validation.")
    details: dict[str, Any] = Field(default={}, description="What the algorithm reports, such as a pruning table.")
    warnings: list[Notice]
    parent: str | None = Field(default=None, description="The version that it was made from.", examples=["churn@2"])
    edit: PageEdit | None = Field(default=None, description="The edit that made it from its parent, if one did.")
    changes: Changes | None = Field(default=None, description="How it differs from its parent.")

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
    verdict: str | None = Field(default=None, description="Once it is ready, a sentence on whether it beats guessing.")

    @model_validator(mode="after")
    def _word_verdict(self) -> Self:
        if self.size:
            self.verdict = format_verdict(self.metrics.model_dump(), map(dict, self.warnings), self.unit)
        return self


class ModelPage(Page):
    models: list[ModelVersion]


class ImportanceListing(BaseModel):
    importance: list[Importance]


class RollbackRequest(RequestModel):
    model_config = ConfigDict(json_schema_extra={"examples": [{}]})

    expected: int | None = Field(
        default=None,
        strict=True,
        ge=0,
        le=MAX_VERSION,
        description="Refuse with a 409 unless the alias points at this version now or, with 0, is not set.",
    )


class AliasRequest(RollbackRequest):
    model_config = ConfigDict(json_schema_extra={"examples": [{"version": 2}]})

    version: int = Field(strict=True, ge=1, le=MAX_VERSION)


class Alias(BaseModel):
    alias: str = Field(examples=["live"])
    version: int
    ref: str = Field(examples=["churn@3"])
    updated_at: datetime


class MovedAlias(Alias):
    previous: int | None = Field(description="The version that it pointed at before.")
    warnings: list[Notice] = Field(description="What would have held back a promotion. The alias has moved anyway.")


class MovePreview(BaseModel):
    previous: int | None = Field(description="The version that the alias points at now.")
    warnings: list[Notice] = Field(description="Those that the move would give.")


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
    rollback_to: int | None = Field(description="The version that a rollback would go back to.")
