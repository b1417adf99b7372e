"""Drift, the prediction log, outcomes and live metrics as clients see them."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import BaseModel, Field, StrictInt, StrictStr

from plaintree.assess.reference import ReferenceSpec
from plaintree.assess.served_intervals import IntervalOutcome, QuantileOutcome
from plaintree.errors import Notice
from plaintree.explain.answers import Answer
from plaintree.explain.drift_report import Drift
from plaintree.explain.segments import BreakdownListing
from plaintree.model.assessment import Estimate, Measurements
from plaintree_service.http.bodies import RequestModel
from plaintree_service.http.paging import Page

MAX_OUTCOMES = 10_000
LONGEST_ID = 200
NO_NUL = r"^[^\x00]*$"  # PostgreSQL's text cannot hold one
ShortText = Annotated[StrictStr, Field(min_length=1, max_length=LONGEST_ID, pattern=NO_NUL)]


class LogSettings(RequestModel):
    id_field: ShortText | None = Field(
        default=None,
        description="The field of your rows that holds your own id for them. Outcomes need it.",
        examples=["order_id"],
    )
    keep_days: float = Field(default=30, gt=0, le=3660, description="Older rows and outcomes are removed.")
    keep_inputs: bool = Field(default=True, description="Store the fields that the version uses, and the reason.")
    paused: bool = Field(default=False, description="Log nothing new, but keep what there is and take outcomes.")


class Log(LogSettings):
    started_at: datetime


class ReferenceRequest(RequestModel, ReferenceSpec):
    dataset: ShortText = Field(description="The id of a stored table with the columns that the version uses.")


class DriftReference(ReferenceRequest):
    rows: int
    set_at: datetime


class ServedCoverage(BaseModel):
    """How the intervals and quantiles that were served did, on the forecasts that are due and have an outcome."""

    intervals: list[IntervalOutcome]
    quantiles: list[QuantileOutcome] = Field(description="The ends of the intervals too.")
    too_recent: int = Field(description="Forecasts that were left out, since the late ones among them are not in yet.")
    overdue: int = Field(description="Due forecasts without an outcome: very late, cancelled or never posted.")
    slipped: bool = Field(description="Whether the misses are too many, by a margin both large and beyond chance.")


class DriftReport(Drift):
    log: Log | None = Field(default=None, description="The log's settings, if it is on. Live metrics need it.")
    model: str = Field(examples=["churn@3"])
    since: datetime = Field(description="Traffic is counted by the hour, so this is a full hour.")
    reference: DriftReference | None = Field(description="The table that stands for training, if one was given.")
    served: ServedCoverage | None = Field(
        description="Of the whole log, whatever `hours` says. Null without outcomes, or if the model has no intervals."
    )


class BandAgreement(BaseModel):
    """How many rows each version gave one band, or one label."""

    name: str
    live: int
    shadow: int
    both: int


class DecisionAgreement(BaseModel):
    policy: str | None = Field(description="The one that callers named; null for the predicted labels of all rows.")
    rows: int
    undecided_rows: int = Field(description="Further rows, if the shadow cannot be used with this policy.")
    flagged_rows: int = Field(
        description="Rows that either put above the first band, or gave the positive class. With more classes, all."
    )
    differing_rows: int
    bands: list[BandAgreement]
    pairs: dict[str, dict[str, int]] = Field(description="Rows by `pairs[live][shadow]`.")


class ShadowReport(BaseModel):
    live: str = Field(examples=["churn@3"])
    shadow: str = Field(examples=["churn@4"])
    since: datetime
    summary: list[str] = Field(description="The findings in words.")
    rows: int = Field(description="How many rows both scored.")
    failed_rows: int = Field(
        description="Rows that only the shadow could not read, as when it needs another field, or that it answered "
        "with none of the live version's classes or numbers."
    )
    decisions: list[DecisionAgreement] = Field(description="For each policy, the most used first; then for the labels.")
    agreement: float | None = Field(
        description="The share of rows with the same label, which is high whenever a class is rare; null for numbers."
    )
    mean_difference: float | None = Field(
        description="The mean of each row's largest difference between the two: in probability, or in the number."
    )


class LoggedAnswer(Answer):
    policy: str | None = Field(default=None, description="The version of the policy that decided, if one was named.")


class LoggedRow(BaseModel):
    at: datetime
    prediction_id: str = Field(description="The `id` of the answer.")
    position: int = Field(description="The row's place in its request, from 0.")
    row_id: str | None
    shadow: bool = Field(description="True if the version scored it as the shadow, so that no caller saw this answer.")
    inputs: dict[str, Any] | None
    answer: LoggedAnswer
    outcome: Any = Field(description="Null until one is posted.")


class LoggedPage(Page):
    model: str = Field(examples=["churn@3"])
    rows: list[LoggedRow]


class PostedOutcome(RequestModel):
    id: ShortText | StrictInt = Field(description="The row's value in the log's `id_field`.", examples=["A-1041"])
    outcome: Any = Field(
        description="What happened: a label, a number, or an object keyed by target; for a duration, also the time at "
        "which it ended. Null withdraws an outcome.",
        examples=["yes"],
    )


class OutcomesRequest(RequestModel):
    outcomes: list[PostedOutcome] = Field(min_length=1, max_length=MAX_OUTCOMES, fail_fast=True)


class OutcomesReceipt(BaseModel):
    stored: int = Field(description="New outcomes and corrections.")
    withdrawn: int
    unmatched: int = Field(description="Stored outcomes whose row is not in the log, or not yet.")
    warnings: list[Notice]


class LiveComparison(BaseModel):
    """Two versions on the rows that both scored and that have an outcome."""

    model: str = Field(description="The other version.", examples=["churn@4"])
    rows: int
    own: dict[str, Estimate]
    other: dict[str, Estimate]
    difference: dict[str, Estimate] = Field(description="Other minus own, with a paired 95% interval.")


class LiveMetrics(Measurements):
    """Measured on the logged rows that have an outcome, which `rows` counts. The others count for nothing."""

    model: str = Field(examples=["churn@3"])
    ids: int = Field(description="How many ids those rows have. An id counts as one observation in the intervals.")
    rows_without_outcome: int
    coverage: list[IntervalOutcome] = Field(description="Of the intervals that were served.")  # type: ignore[assignment]
    served: ServedCoverage | None = Field(description="Null unless the model has intervals.")
    against: LiveComparison | None
    breakdowns: list[BreakdownListing] = Field(
        description="By each column in `by`, and each protected one in `dataset`."
    )
    warnings: list[Notice]
