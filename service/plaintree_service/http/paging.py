"""Listings, a page at a time."""

from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import Depends, Query
from pydantic import BaseModel, Field
from sqlalchemy import Connection, RowMapping, Select, func, select


class Page(BaseModel):
    total: int = Field(description="How many there are on all pages together.")


class Pagination:
    def __init__(
        self,
        limit: Annotated[int, Query(ge=1, le=1000, description="The most items to return.")] = 50,
        offset: Annotated[int, Query(ge=0, lt=2**31, description="How many items to skip.")] = 0,
    ) -> None:
        self.limit, self.offset = limit, offset

    def read(self, connection: Connection, query: Select[*tuple[Any, ...]]) -> tuple[Sequence[RowMapping], int]:
        """The rows of the requested page, and the number of all rows."""
        total = connection.execute(select(func.count()).select_from(query.order_by(None).subquery())).scalar_one()
        return connection.execute(query.limit(self.limit).offset(self.offset)).mappings().all(), total


PaginationDep = Annotated[Pagination, Depends()]
