"""The fields of a drift report."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from plaintree.assess.traffic import MIN_ROWS
from plaintree.errors import Notice
from plaintree.explain import summary

_PSI = "The population stability index. From 0.1 a change is commonly called moderate, and from 0.25 large."
_P_VALUE = "The chance of so great a difference between two samples of one population."


class Shift(BaseModel):
    """One share of the rows, now and in training."""

    rows: int
    share: float | None = Field(description="Null while there is no traffic.")
    training_share: float | None = Field(description="Null if it is not known.")
    drifted: bool = Field(description="Whether the difference is both large and beyond chance.")


class RuleDrift(Shift):
    id: int
    text: str


class BandDrift(Shift):
    policy: str = Field(examples=["claims@2"])
    name: str


class DriftBin(BaseModel):
    text: str = Field(description="A range of values, or a label.", examples=["between 2,500 and 2,800"])
    share: float | None = Field(description="Of the known values.")
    training_share: float


class FeatureDrift(BaseModel):
    feature: str
    column: str
    rows: int = Field(description="For a column that only intervals use, those that asked for one.")
    drifted: bool
    change: str | None = Field(description="If it drifted, how.", examples=["median 2,800 in training, 4,200 now"])
    effect: float | None = Field(description="If it drifted, about how far that moves a row's score on average.")
    psi: float | None = Field(description=f"{_PSI} Null without traffic or training figures.")
    p_value: float | None = Field(description=f"Of the known values. {_P_VALUE}")
    calendar: bool = Field(description="True for a month, a date and the like, whose values may change with time.")
    median: float | None = Field(description="Of a number, to within a few per cent.")
    training_median: float | None
    bins: list[DriftBin]
    missing: Shift
    unseen: Shift = Field(description="Labels that training never saw. Its share is what new rows should have.")


class ScoreDrift(BaseModel):
    name: str = Field(description="A numeric target, or the chance of a class.", examples=["chance of left = yes"])
    drifted: bool
    psi: float | None = Field(description=_PSI)
    p_value: float | None = Field(description=_P_VALUE)
    mean: float | None
    training_mean: float
    bins: list[DriftBin]


class DriftFindings(BaseModel):
    rows: int = Field(description="How many rows were scored.")
    drifted: bool = Field(description=f"Whether anything below has. Never with fewer than {MIN_ROWS} rows.")
    features: list[FeatureDrift] = Field(description="Those that drifted, by effect; then the others, by importance.")
    scores: list[ScoreDrift]
    bands: list[BandDrift] = Field(description="Of each policy that decided on some of the rows.")
    rule_shift: float | None = Field(
        description="The share of rows that would have to change rule for the traffic to look like training."
    )
    rules: list[RuleDrift] = Field(description="Empty for an ensemble. Rows shared among rules are left out.")


class LatestDrift(DriftFindings):
    """The newest rows: about 500, or the stretch of up to about 1,000 that differs most clearly from training."""

    since: datetime


class DriftPeriod(BaseModel):
    since: datetime
    rows: int
    drifted: bool
    score_psi: float | None = Field(description="The largest of the scores'.")
    psi: dict[str, float] = Field(description="By feature.")
    drifted_features: list[str]


class Drift(DriftFindings):
    status: Literal["drifted", "stable", "too_few_rows", "not_checked"] = Field(
        description="Only `stable` is an all-clear. `not_checked` means that training figures are lacking."
    )
    latest: LatestDrift | None = Field(description="Null without traffic, and for a table.")
    history: list[DriftPeriod] = Field(description="Each hour with traffic or, if there are over 48, each day.")
    warnings: list[Notice] = Field(description="What drifted, the columns first and by their effect.")
    notes: list[str] = Field(description="What could not be checked, or only in part.")

    def __str__(self) -> str:
        return summary.format_drift(self.model_dump())
