"""Requests for predictions, and their answers."""

from enum import StrEnum

from pydantic import BaseModel, ConfigDict, Field

from plaintree.explain.answers import Answer
from plaintree.files.write import FileFormat
from plaintree.predict.forecasts import ForecastSpec
from plaintree_service.datasets.schemas import EarlierRows, EarlierTable, FileOptions
from plaintree_service.http.bodies import Rows
from plaintree_service.http.examples import EXAMPLE_MODEL


class OnError(StrEnum):
    FAIL = "fail"
    SKIP = "skip"


class PredictOptions(ForecastSpec, EarlierRows):
    absent_as_missing: bool = Field(default=False, description="Take a field that a row lacks as a missing value.")
    own_history: bool = Field(default=False, description="Take the rows as each other's history too, as a fit does.")
    on_error: OnError = Field(default=OnError.FAIL, description="`skip` gives a bad row an `error` instead of a 422.")
    policy: str | None = Field(
        default=None, description="`triage@2`, or `triage` for its newest version: add each row's decision and reasons."
    )
    monitor: bool = Field(default=True, description="False keeps trial rows out of drift, the log and the shadow.")


class PredictRequest(PredictOptions):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"model": EXAMPLE_MODEL, "rows": [{"months": 3, "plan": "basic"}]}]}
    )

    model: str = Field(description="`churn@3`, `churn@challenger`, or `churn` for `churn@live`.")
    rows: Rows = Field(description="Records. Fields that the model does not use are ignored; null is a missing value.")
    explain: bool = Field(default=False, description="Add each row's `path` and `contributions`.")

    @property
    def has_history(self) -> bool:
        return self.earlier is not None or self.own_history


class PredictFileOptions(PredictOptions, EarlierTable, FileOptions):
    format: FileFormat = Field(
        default="csv",
        description="`csv` has the separator and decimal mark of the file that was sent. `plain_csv` always has commas "
        "and points, and is UTF-8 without a byte order mark.",
    )


class Predictions(BaseModel):
    id: str = Field(description="Unique to this request.")
    model: str = Field(description="The version that answered.", examples=["churn@1"])
    policy: str | None = Field(default=None, description="The version of the policy that decided, if one was named.")
    predictions: list[Answer] = Field(description="One for each row, in order.")
