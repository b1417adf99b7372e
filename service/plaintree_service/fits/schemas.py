"""Requests for a fit, and the algorithms on offer."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from plaintree.fitting import FitSpec
from plaintree.recalibrating import RecalibrationSpec
from plaintree_service.datasets.schemas import EarlierTable, FileOptions, require_one_table
from plaintree_service.http.bodies import RequestModel, Rows
from plaintree_service.http.examples import EXAMPLE_MODEL, example_rows
from plaintree_service.http.refs import NAME_PATTERN, NAME_RULE
from plaintree_service.models.schemas import PageEdit

MAX_TABLES = 1000
_EXAMPLE_ROWS = example_rows(range(1, 30, 2))


class JobOptions(RequestModel):
    wait: float = Field(default=30, ge=0, le=600, description="Seconds to wait for the fit before answering 202.")
    promote: bool = Field(
        default=False, description="Make this version `live` once it is ready, unless that would harm its callers."
    )


class FitOptions(JobOptions, FitSpec):
    """What to fit, and what to do with the result."""

    name: str = Field(pattern=NAME_PATTERN, description=NAME_RULE)

    def spec(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_unset=True, include=set(FitSpec.model_fields))


class FitRequest(FitOptions):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"name": EXAMPLE_MODEL, "target": "left", "rows": _EXAMPLE_ROWS}]}
    )

    rows: Rows | None = Field(default=None, description="The table, as records. Give this or `dataset`.")
    dataset: str | None = Field(default=None, description="The id of a stored table. Give this or `rows`.")

    _has_one_table = model_validator(mode="after")(require_one_table)


class FitFileOptions(FitOptions, FileOptions):
    pass


class RetrainOptions(JobOptions):
    datasets: list[str] = Field(
        default=[], max_length=MAX_TABLES, description="The ids of stored tables with the same columns, oldest first."
    )


class RetrainRequest(RetrainOptions):
    """The new table is the rows of `datasets`, followed by `rows`."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"rows": _EXAMPLE_ROWS}]})

    rows: Rows | None = Field(default=None, description="Records.")


class RetrainFileOptions(RetrainOptions, FileOptions):
    pass


class EditRequest(JobOptions, PageEdit):
    model_config = ConfigDict(json_schema_extra={"examples": [{"edits": [{"action": "drop", "line": "plan"}]}]})


class RecalibrateOptions(JobOptions, RecalibrationSpec, EarlierTable):
    pass


class RecalibrateRequest(RecalibrateOptions):
    """Without `rows` or `dataset`, the outcomes are those of the prediction log."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"promote": True}]})

    rows: Rows | None = Field(default=None, description="Recent records, also those that have no outcome yet.")
    dataset: str | None = Field(default=None, description="The id of a stored table of them.")

    @model_validator(mode="after")
    def _at_most_one_table(self) -> Self:
        if self.rows is not None and self.dataset is not None:
            raise ValueError("Give either `rows` or `dataset`, and not both")
        return self


class RecalibrateFileOptions(RecalibrateOptions, FileOptions):
    pass


class AlgorithmInfo(BaseModel):
    name: str = Field(examples=["cart"])
    summary: str
    default: bool = Field(description="Whether a fit that names no algorithm uses this one.")
    targets: list[str] = Field(description="The kinds of target that it can predict.")
    weights: bool = Field(description="Whether it takes case weights.")
    costs: bool = Field(description="Whether it takes misclassification costs.")
    monotone: bool = Field(description="Whether it keeps the directions in `monotone`.")
    losses: list[str] = Field(description="The values of `loss` that it takes for a number; none if it predicts none.")
    provenance: str = Field(description="Where the method comes from, and how closely it is followed.")
    settings: dict[str, Any] = Field(description="The JSON Schema of its `params`, with their defaults.")


class AlgorithmListing(BaseModel):
    algorithms: list[AlgorithmInfo]
