"""The options of an export, and the task that writes a model as code in a child process."""

from enum import StrEnum
from typing import Self

from pydantic import Field, model_validator

from plaintree.exchange.python import to_python
from plaintree.exchange.sql import to_sql
from plaintree.predict.forecasts import Level
from plaintree.predict.policy import Decider
from plaintree_service.http.bodies import RequestModel
from plaintree_service.models.packing import ModelSource, unpack
from plaintree_service.policies.store import StoredPolicy
from plaintree_service.runtime.child import Parent
from plaintree_service.runtime.scratch import Payload, Spool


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
    policy: str | None = Field(default=None, description="For `sql` and `python`: a policy whose decision to add.")
    quantiles: list[Level] = Field(
        default_factory=list, max_length=100, description="For `sql` and `python`: levels whose quantiles to add."
    )

    @model_validator(mode="after")
    def _check_sql_options(self) -> Self:
        if self.format is not ExportFormat.SQL and (self.dialect or self.keep):
            raise ValueError("`dialect` and `keep` go with format=sql only")
        if self.format is ExportFormat.JSON and (self.policy is not None or self.quantiles):
            raise ValueError(f"`{'quantiles' if self.quantiles else 'policy'}` goes with format=sql or format=python")
        return self


def write_code(
    _: Parent, ref: str, source: ModelSource, options: ExportOptions, policy: StoredPolicy | None, spool: Spool
) -> Payload:
    model = unpack(source)
    decider, title = (Decider(model, policy.policy), f"{ref} with the policy {policy.ref}") if policy else (None, ref)
    if options.format is ExportFormat.PYTHON:
        return spool.hold(to_python(model, title, decider, options.quantiles).encode())
    dialect = options.dialect or SqlDialect.SQLITE
    return spool.hold(to_sql(model, dialect, title, options.keep, decider, options.quantiles).encode())
