"""Analyses, evaluations and comparisons as clients see them."""

from datetime import datetime

from pydantic import BaseModel, ConfigDict, Field, model_validator

from plaintree.analysis import AnalysisSpec, Findings
from plaintree.assess.evaluation import EvaluationSpec, LabelledSpec
from plaintree_service.datasets.schemas import EarlierTable, FileOptions, require_one_table
from plaintree_service.http.bodies import Rows
from plaintree_service.http.examples import example_rows
from plaintree_service.http.paging import Page
from plaintree_service.runtime.queue import Failure, Progress, Status


class AnalysisRequest(AnalysisSpec):
    model_config = ConfigDict(json_schema_extra={"examples": [{"kind": "stability"}]})

    wait: float = Field(default=30, ge=0, le=600, description="Seconds to wait for it before answering 202.")


class _Identity(BaseModel):
    id: str
    model: str = Field(description="The version that it is about.", examples=["churn@1"])
    kind: str = Field(examples=["stability"])
    status: Status


class Analysis(Findings, _Identity):
    """One analysis of a model version. Its findings are there once it is `ready`."""

    progress: Progress
    error: Failure | None = Field(description="Why it failed.")
    created_at: datetime
    finished_at: datetime | None


class AnalysisPage(Page):
    analyses: list[Analysis]


class _EvaluationOptions(EvaluationSpec, EarlierTable):
    policy: str | None = Field(default=None, description="A policy whose bands are measured in each segment.")


class MatchupRequest(LabelledSpec, EarlierTable):
    model_config = ConfigDict(json_schema_extra={"examples": [{"rows": example_rows(range(2, 32, 2))}]})

    rows: Rows | None = Field(default=None, description="Records with their targets. Give this or `dataset`.")
    dataset: str | None = Field(default=None, description="The id of a stored table. Give this or `rows`.")

    _has_one_table = model_validator(mode="after")(require_one_table)


class MatchupFileOptions(LabelledSpec, EarlierTable, FileOptions):
    pass


class EvaluationRequest(MatchupRequest, _EvaluationOptions):
    pass


class EvaluationFileOptions(_EvaluationOptions, FileOptions):
    pass
