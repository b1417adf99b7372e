"""Requests for an export."""

from enum import StrEnum
from typing import Self

from pydantic import Field, model_validator

from plaintree_service.http.bodies import RequestModel


class ExportFormat(StrEnum):
    JSON = "json"
    SQL = "sql"
    PYTHON = "python"


class SqlDialect(StrEnum):
    SQLITE = "sqlite"
    POSTGRESQL = "postgresql"


class ExportOptions(RequestModel):
    format: ExportFormat = ExportFormat.JSON
    dialect: SqlDialect | None = Field(default=None, description="For `sql`. The default is `sqlite`.")
    keep: list[str] = Field(
        default_factory=list,
        max_length=100,
        description="For `sql`: columns of `data`, such as its key, to return before the answers.",
    )

    @model_validator(mode="after")
    def _suit_the_format(self) -> Self:
        if self.format is not ExportFormat.SQL and (self.dialect or self.keep):
            raise ValueError("`dialect` and `keep` go with format=sql only")
        return self
