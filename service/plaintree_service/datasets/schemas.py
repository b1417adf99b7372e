"""Stored tables as clients see them."""

from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from plaintree.errors import Notice
from plaintree.fitting import FitSpec
from plaintree.table.options import ReadOptions
from plaintree.table.preview import ColumnReading, ColumnSummary
from plaintree.table.schema import Label, Task
from plaintree.table.spec import HistorySpec
from plaintree.table.table import Table
from plaintree_service.http.bodies import RequestModel, Rows
from plaintree_service.http.paging import Page
from plaintree_service.runtime.queue import Failure

DatasetName = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f]*$")]


def require_one_table(request: Any) -> Any:
    """A model validator for the requests that take either records or a stored table."""
    if (request.rows is None) == (request.dataset is None):
        raise ValueError("Give either `rows` or `dataset`, and not both")
    return request


class DatasetRequest(RequestModel):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"name": "customers", "rows": [{"months": 3, "plan": "basic", "left": "yes"}]}]}
    )

    name: DatasetName | None = Field(default=None, description="A label for people; it need not be unique.")
    rows: Rows


class FileOptions(RequestModel):
    read: ReadOptions = Field(default_factory=ReadOptions)


class EarlierRows(RequestModel):
    earlier: Rows | None = Field(
        default=None,
        description="Records from which the model's history columns are worked out, for all the rows; `[]` if there "
        "are none. A row that has such a column keeps its own value.",
    )


class EarlierTable(EarlierRows):
    earlier_dataset: str | None = Field(default=None, description="The id of a stored table, in place of `earlier`.")

    @model_validator(mode="after")
    def _one_history(self) -> Self:
        if self.earlier is not None and self.earlier_dataset is not None:
            raise ValueError("Give either `earlier` or `earlier_dataset`, and not both")
        return self

    def earlier_rows(self, fetch: Callable[[str], Path]) -> list[dict[str, Any]] | Table | None:
        """`fetch` gives the path of a copy of a stored table."""
        return self.earlier if self.earlier_dataset is None else Table.load(fetch(self.earlier_dataset))


class Dataset(BaseModel):
    id: str
    name: str | None
    inline: bool = Field(description="The table came with a fit, and goes with the last version that uses it.")
    n_rows: int
    n_columns: int
    n_bytes: int = Field(description="The compressed size in the database.")
    created_at: datetime


class Contents(BaseModel):
    columns: list[ColumnSummary]
    preview: list[dict[str, Any]] = Field(description="The first rows.")
    warnings: list[Notice]


class DatasetDetail(Contents, Dataset):
    pass


class DatasetPage(Page):
    datasets: list[Dataset]


class ReadingRequest(RequestModel, FitSpec):
    """The settings of a fit, as far as they are chosen."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"target": "left"}]})

    target: str | list[str] = Field(default=[], description="The column to predict, or several, or none yet.")


class TableReading(BaseModel):
    columns: list[ColumnReading]
    task: Task | None = Field(default=None, description="Null until there is a target that can be read.")
    classes: list[Label] = Field(default=[], description="Those of one target of classes.")
    positive: Label | None = Field(default=None, description="The class that a fit would find, if it is settled.")
    suggested_history: dict[str, HistorySpec] = Field(default={}, description="For a request without `history`.")
    target_error: Failure | None = Field(default=None, description="Why a fit could not read its target and rows.")
