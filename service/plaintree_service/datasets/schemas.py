"""Stored tables as clients see them."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from plaintree.errors import Notice
from plaintree.table.options import ReadOptions
from plaintree.table.prepare import ColumnSummary
from plaintree_service.http.bodies import RequestModel, Rows
from plaintree_service.http.paging import Page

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
