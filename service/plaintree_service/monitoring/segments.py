"""Live metrics by segment. A column comes from the logged inputs, or from a stored table that has the rows' ids."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from plaintree.assess import live
from plaintree.assess.segments import Bands
from plaintree.errors import InputError, Notice
from plaintree.explain.segments import BreakdownListing, list_breakdowns
from plaintree.table.cells import Headers, cell_text, cells_of, counted, normalize_case, quoted, series_of
from plaintree.table.durations import read_duration
from plaintree.table.schema import Schema
from plaintree.table.table import Table
from plaintree_service.monitoring.log_store import KnownRow
from plaintree_service.policies.schemas import PolicyVersion

_WHOLE = re.compile(r"^(-?\d+)\.0+$")
"""A column of whole ids is often written as `4001.0`, once it has had a gap."""


class SegmentRequest(NamedTuple):
    by: list[str]
    policy: str | None
    table: Path | None
    """A copy of a stored one."""


class Segmenter:
    def __init__(
        self, request: SegmentRequest, schema: Schema, id_field: str | None, policy: PolicyVersion | None
    ) -> None:
        self._request, self._id_field, self._policy = request, id_field, policy
        self._durations = [column for column in schema.columns if column.between and column.name in request.by]
        names = [*request.by, *(name.partition(" of ")[2] for name in request.by)]
        names += [end.name for column in self._durations for end in column.inputs]
        self._wanted = {normalize_case(name): name for name in names}

    def keep(self, inputs: dict[str, Any] | None, answer: dict[str, Any]) -> tuple[dict[str, Any], str | None]:
        """What is needed of a logged row: some inputs, and its band if the policy decided it."""
        policy = self._policy
        cells = {name: cell for key, cell in (inputs or {}).items() if (name := self._wanted.get(normalize_case(key)))}
        return cells, answer.get("decision") if policy and answer.get("policy") == policy.ref else None

    def break_down(
        self, known: Sequence[KnownRow], served: live.LiveRows
    ) -> tuple[list[BreakdownListing], list[Notice]]:
        notices, bands = [], None
        if policy := self._policy:
            assert policy.policy
            rows = np.flatnonzero([row.kept[1] is not None for row in known])
            if others := len(known) - len(rows):
                message = f"The breakdowns leave out {counted(others, 'row')} that {policy.ref} did not decide."
                notices.append(Notice(code="other_policy", message=message))
            known, served, names = (
                [known[row] for row in rows.tolist()],
                served.subset(rows),
                [b.name for b in policy.policy.bands],
            )
            bands = Bands(names, np.array([names.index(row.kept[1]) for row in known], np.int64))
        if not known:
            return [], notices
        table, model = self._table(known, notices), served.model
        for name in self._request.by:
            if not any(map(Headers(table.names).find, (name, name.partition(" of ")[2]))):
                raise InputError.about(
                    "by",
                    f"The log has no {quoted(name)}: it keeps only the fields that were read. Give as `dataset` a "
                    f"stored table that has that column and the rows' {quoted(self._id_field)}.",
                )
        breakdowns = live.break_down_served(served, table, self._request.by, bands)
        return list_breakdowns(breakdowns, model.schema.target, model.assessment.positive), notices

    def _table(self, known: Sequence[KnownRow], notices: list[Notice]) -> Table:
        names = dict.fromkeys(name for row in known for name in row.kept[0])
        columns = {name: series_of([row.kept[0].get(name) for row in known]) for name in names}
        for column in self._durations:
            assert column.between
            columns[column.name] = pl.Series(read_duration(column.between, Table(columns))[0], nan_to_null=True)
        if self._request.table is None:
            return Table(columns)
        stored = Table.load(self._request.table)
        ids = cells_of(stored.columns[Headers(stored.names).require(self._id_field or "", "dataset")])
        places = {cell_text(cell): place for place, cell in enumerate(ids)}
        numbers = {_WHOLE.sub(r"\1", text): place for text, place in places.items()}
        rows = pl.Series(
            [places.get(row.row_id, numbers.get(_WHOLE.sub(r"\1", row.row_id))) for row in known], dtype=pl.Int64
        )
        if absent := rows.null_count():
            message = f"The table lacks the ids of {counted(absent, 'row')}, which count as missing in its columns."
            notices.append(Notice(code="unmatched_ids", message=message))
        # What the model was given counts, since a column may have changed since then.
        logged = Headers(columns)
        joined = {name: own.gather(rows) for name, own in stored.columns.items() if logged.find(name) is None}
        return Table(joined | columns, stored.origin)
