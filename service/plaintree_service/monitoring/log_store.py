"""The prediction log's blocks in the database, and the index that finds them by a row's id or an answer's.

An index takes rows more slowly than we can serve them, so it follows in the background. Until then a search also reads
the blocks that are not in it, and so every row is found from the moment that it is stored.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    CompoundSelect,
    Connection,
    RowMapping,
    Select,
    Table,
    cast,
    delete,
    func,
    insert,
    literal,
    select,
    true,
    tuple_,
    union,
)

from plaintree.arrays import Floats
from plaintree_service.database.engine import allow_long_statements, insert_new, json_texts
from plaintree_service.database.tables import log_blocks, log_keys, logs, now, outcomes, unindexed_blocks, versions
from plaintree_service.http.paging import Pagination
from plaintree_service.http.refs import Ref
from plaintree_service.models import lookup
from plaintree_service.monitoring import blocks
from plaintree_service.monitoring.blocks import Block, Note, RowKey
from plaintree_service.monitoring.schemas import LoggedPage, LoggedRow
from plaintree_service.monitoring.store import get_log, lock_log, lock_version

_ROWS_AT_ONCE = 2000
_BLOCKS_AT_ONCE = 200
_KEYED_COLUMNS = {True: log_blocks.c.row_ids, False: log_blocks.c.prediction_ids}  # by `is_row_id`
_KEY_COLUMNS = log_blocks.c["id", "n_rows", "prediction_ids", "runs", "row_ids"]
_NEWEST_FIRST = [column.desc() for column in log_blocks.c["at", "prediction_id", "position"]]


class Destination(NamedTuple):
    version: str
    log_started_at: datetime
    """Tells the log from a later one of the same name."""
    shadow: bool = False


class KnownRow(NamedTuple):
    """A logged row that has an outcome."""

    key: RowKey
    row_id: str
    outputs: Floats
    outcome: dict[str, Any]
    note: Note
    kept: Any = None


class ForecastRow(NamedTuple):
    """A logged row that has an id, and was answered from its predictive distribution."""

    at: int
    row_id: str
    output: float
    note: Note


def add_blocks(connection: Connection, additions: Iterable[tuple[Destination, Sequence[Block]]]) -> None:
    """A block that comes twice is stored once. Those of a version or a log that was deleted meanwhile are not."""
    additions = sorted(additions, key=lambda addition: addition[0])
    version_ids = [lock_version(connection, Ref.parse(destination.version)) for destination, _ in additions]
    rows = []
    for version_id, ((version, started_at, shadow), added) in zip(version_ids, additions, strict=True):
        if version_id and lock_log(connection, Ref.parse(version).name, started_at):
            rows += [block._asdict() | {"version_id": version_id, "shadow": shadow} for block in added]
    if rows and (new := connection.scalars(insert_new(connection, log_blocks).returning(log_blocks.c.id), rows).all()):
        added_blocks = select(log_blocks.c.id).where(log_blocks.c.id.in_(new))
        connection.execute(insert(unindexed_blocks).from_select(["block_id"], added_blocks))


def has_unindexed(connection: Connection) -> bool:
    return connection.scalar(select(unindexed_blocks).limit(1)) is not None


def index_blocks(connection: Connection) -> bool:
    """Add the oldest few of the blocks that wait to the index, and return whether more may be waiting."""
    waiting = select(*log_blocks.c["id", "n_rows"]).join(unindexed_blocks).order_by(unindexed_blocks.c.block_id)
    ids = _first_few(connection, waiting.with_for_update(of=unindexed_blocks, skip_locked=True))
    for is_row_id in _KEYED_COLUMNS:
        keys = _keys_of(connection, is_row_id, log_blocks.c.id.in_(ids))
        connection.execute(insert_new(connection, log_keys).from_select(log_keys.c.keys(), keys))
    connection.execute(delete(unindexed_blocks).where(unindexed_blocks.c.block_id.in_(ids)))
    return bool(ids) and has_unindexed(connection)


def prune(connection: Connection) -> bool:
    """Delete a few of the expired rows and outcomes, and return whether there were any."""
    for name, days in connection.execute(select(logs.c.name, logs.c.keep_days)).all():
        oldest = now() - timedelta(days=days)
        old = select(*log_blocks.c["id", "n_rows"]).where(_of_model(log_blocks, name), log_blocks.c.at < oldest)
        if ids := _first_few(connection, old.with_for_update(skip_locked=True)):
            # First, since it waits for whoever is adding their keys.
            connection.execute(delete(unindexed_blocks).where(unindexed_blocks.c.block_id.in_(ids)))
            for is_row_id in _KEYED_COLUMNS:
                keys = _keys_of(connection, is_row_id, log_blocks.c.id.in_(ids))
                connection.execute(delete(log_keys).where(tuple_(*log_keys.c).in_(keys)))
            connection.execute(delete(log_blocks).where(log_blocks.c.id.in_(ids)))
        stale = select(*outcomes.primary_key).where(outcomes.c.name == name, outcomes.c.posted_at < oldest)
        stale = stale.limit(_ROWS_AT_ONCE).with_for_update(skip_locked=True)
        if connection.execute(delete(outcomes).where(tuple_(*outcomes.primary_key).in_(stale))).rowcount or ids:
            return True
    return False


def count_logged(connection: Connection, name: str, row_ids: Collection[str]) -> int:
    """How many of these ids some version of the model has logged."""
    allow_long_statements(connection)
    indexed = select(log_keys.c.key).where(_of_model(log_keys, name), log_keys.c.is_row_id, log_keys.c.key.in_(row_ids))
    recent = _keys_of(connection, True, log_blocks.c.id.in_(select(unindexed_blocks)))
    key, version_id = recent.selected_columns["key"], recent.selected_columns["version_id"]
    # Adding nothing keeps the planner from walking all of a version's blocks, in place of the few that wait.
    of_model = (version_id + "").in_(select(versions.c.id).filter_by(name=name))
    recent = recent.with_only_columns(key).where(of_model, key.in_(row_ids))
    return connection.execute(select(func.count()).select_from(union(indexed, recent).subquery())).scalar_one()


def logged_page(
    connection: Connection, ref: Ref, paging: Pagination, row_id: str | None, prediction_id: str | None
) -> LoggedPage:
    version = lookup.find_ready(connection, ref)
    get_log(connection, ref.name, 409)
    allow_long_statements(connection)
    if row_id or prediction_id:
        found, total = _search(connection, version["id"], row_id, prediction_id), 0
    else:
        found, total = _all_rows(connection, version["id"]), _count_rows(connection, version["id"])
    wanted: dict[int, Sequence[int]] = {}
    passed = 0
    for block_id, rows in found:
        if on_page := rows[max(0, paging.offset - passed) : max(0, paging.offset + paging.limit - passed)]:
            wanted[block_id] = on_page
        passed += len(rows)
        if total and passed >= paging.offset + paging.limit:
            break
    listed = _listed_rows(connection, ref.name, wanted)
    return LoggedPage(total=total or passed, model=str(lookup.ref_of(version)), rows=listed)


def known_rows(
    connection: Connection,
    name: str,
    version_id: str,
    since: datetime,
    limit: int,
    keep: Callable[[dict[str, Any] | None, dict[str, Any]], Any] | None = None,
    with_notes: bool = False,
) -> tuple[list[KnownRow], int]:
    """The newest `limit` rows that have an outcome, oldest first, and the number of rows that have none.

    `keep` takes what is needed of a row's inputs and answer. Without it, they are not read.
    """
    allow_long_statements(connection)
    has_outcome = log_keys.c.key.in_(select(outcomes.c.row_id).filter_by(name=name))
    candidates = _candidates(version_id, log_keys.c.is_row_id & has_outcome).subquery()
    row_ids = json_texts(connection, log_blocks.c.row_ids)
    outcome = select(outcomes.c.outcome).where(outcomes.c.name == name, outcomes.c.row_id == row_ids.c.value)
    known = select(log_blocks.c.id, row_ids.c.value, outcome.scalar_subquery()).select_from(candidates)
    known = known.join(log_blocks, log_blocks.c.id == candidates.c.block_id).join(row_ids, true())
    known = known.where(log_blocks.c.at >= since, outcome.exists())
    by_block: dict[int, dict[str, Any]] = {}
    newest = connection.execute(known.order_by(*_NEWEST_FIRST).limit(limit)).all()
    for block_id, row_id, posted in newest:
        by_block.setdefault(block_id, {})[row_id] = posted
    rows = []
    data = [log_blocks.c.data] * bool(keep or with_notes)
    for block in _read_blocks(connection, list(by_block), log_blocks.c.outputs, *data):
        keys, outputs, posted = blocks.row_keys(block), blocks.row_outputs(block), by_block[block["id"]]
        found = [(row, row_id) for row, row_id in enumerate(block["row_ids"]) if row_id in posted]
        contents = blocks.inputs_and_answers(block) if keep else []
        notes = blocks.row_notes(block) if with_notes else [Note()] * len(keys)
        rows += [
            KnownRow(keys[row], row_id, outputs[row].copy(), posted[row_id], notes[row], keep and keep(*contents[row]))
            for row, row_id in found
        ]
    n_known = len(newest)
    if n_known == limit:
        n_known = connection.execute(known.with_only_columns(func.count())).scalar_one()
    n_rows = _count_rows(connection, version_id, log_blocks.c.at >= since)
    return sorted(rows, key=lambda row: row.key)[-limit:], n_rows - n_known


def forecast_rows(
    connection: Connection, name: str, version_ids: Sequence[str], since: datetime, limit: int
) -> tuple[list[ForecastRow], dict[str, dict[str, Any]], bool]:
    """The rows, oldest first and with or without an outcome; the outcomes by id; and whether the rows are a sample.

    A log of over `limit` rows is sampled evenly, since its newest rows may all be still to come.
    """
    allow_long_statements(connection)
    chosen = [log_blocks.c.version_id.in_(version_ids), log_blocks.c.at >= since]
    total = connection.scalar(select(func.sum(log_blocks.c.n_rows)).where(*chosen)) or 0
    if total > limit:  # Multiples of the golden ratio spread evenly, and keep in step with no caller's rhythm.
        chosen.append(cast(log_blocks.c.id, BigInteger) * 648_055 % 2**20 < int(2**20 * limit / total))
    rows = []
    ids = list(connection.scalars(select(log_blocks.c.id).where(*chosen)))
    for block in _read_blocks(connection, ids, log_blocks.c.outputs, log_blocks.c.data):
        times = (at for at, _, length in block["runs"] for _ in range(length))
        found = map(
            ForecastRow, times, block["row_ids"], blocks.row_outputs(block)[:, 0].tolist(), blocks.row_notes(block)
        )
        rows += [row for row in found if row.row_id and row.note.region is not None and row.note.outcome is None]
    row_ids, posted = sorted({row.row_id for row in rows}), dict[str, Any]()
    query = select(*outcomes.c["row_id", "outcome"]).filter_by(name=name)
    for start in range(0, len(row_ids), _ROWS_AT_ONCE):
        some = query.where(outcomes.c.row_id.in_(row_ids[start : start + _ROWS_AT_ONCE]))
        posted |= {row.row_id: row.outcome for row in connection.execute(some)}
    return sorted(rows, key=lambda row: row.at), posted, total > limit


def _all_rows(connection: Connection, version_id: str) -> Iterator[tuple[int, Sequence[int]]]:
    """Each block's id and its rows, newest first."""
    query = select(*log_blocks.c["id", "n_rows"]).filter_by(version_id=version_id).order_by(*_NEWEST_FIRST)
    with connection.execute(query.execution_options(yield_per=1000)) as result:
        for block_id, n_rows in result:
            yield block_id, range(n_rows)[::-1]


def _search(
    connection: Connection, version_id: str, row_id: str | None, prediction_id: str | None
) -> Iterator[tuple[int, Sequence[int]]]:
    """The same for the rows that have these ids."""
    has_key = (log_keys.c.is_row_id == bool(row_id)) & (log_keys.c.key == (row_id or prediction_id))
    candidates = _candidates(version_id, has_key).subquery()
    query = select(*_KEY_COLUMNS).join_from(candidates, log_blocks, log_blocks.c.id == candidates.c.block_id)
    with connection.execute(query.order_by(*_NEWEST_FIRST).execution_options(yield_per=_BLOCKS_AT_ONCE)) as result:
        for block in result:
            if (row_id and row_id not in block.row_ids) or (
                prediction_id and prediction_id not in block.prediction_ids
            ):
                continue
            rows: list[int] = []
            end = 0
            for answer_id, (_, _, length) in zip(block.prediction_ids, block.runs, strict=True):
                run, end = range(end, end + length), end + length
                if not prediction_id or answer_id == prediction_id:
                    rows += [row for row in run if block.row_ids[row] == row_id] if row_id else run
            yield block.id, rows[::-1]


def _listed_rows(connection: Connection, name: str, wanted: dict[int, Sequence[int]]) -> list[LoggedRow]:
    by_block: dict[int, list[dict[str, Any]]] = {}
    for block in _read_blocks(connection, list(wanted), log_blocks.c.shadow, log_blocks.c.data):
        keys, contents = blocks.row_keys(block), blocks.inputs_and_answers(block)
        by_block[block["id"]] = [
            keys[row]._asdict()
            | {"at": blocks.as_time(keys[row].at), "row_id": block["row_ids"][row], "shadow": block["shadow"]}
            | dict(zip(("inputs", "answer"), contents[row], strict=True))
            for row in wanted[block["id"]]
        ]
    rows = [row for block_id in wanted for row in by_block[block_id]]
    query = select(*outcomes.c["row_id", "outcome"]).filter_by(name=name)
    query = query.where(outcomes.c.row_id.in_({row["row_id"] for row in rows} - {None}))
    posted = {row_id: _as_posted(outcome) for row_id, outcome in connection.execute(query)}
    return [LoggedRow.model_validate(row | {"outcome": posted.get(row["row_id"])}) for row in rows]


def _as_posted(outcome: dict[str, Any]) -> Any:
    """An outcome is stored keyed by target, but one target's is shown as a plain value."""
    return next(iter(outcome.values())) if len(outcome) == 1 else outcome


def _candidates(version_id: str, has_key: ColumnElement[bool]) -> CompoundSelect[int]:
    """The ids of the version's blocks that have such a key in the index, or are not yet in it."""
    owner = (
        select(log_blocks.c.version_id)
        .where(log_blocks.c.id == unindexed_blocks.c.block_id)
        .correlate(unindexed_blocks)
    )
    indexed = select(log_keys.c.block_id).where(log_keys.c.version_id == version_id, has_key)
    return union(indexed, select(unindexed_blocks).where(owner.scalar_subquery() == version_id))


def _keys_of(connection: Connection, is_row_id: bool, which: ColumnElement[bool]) -> Select[*tuple[Any, ...]]:
    """What `log_keys` holds for some blocks."""
    keys = json_texts(connection, _KEYED_COLUMNS[is_row_id])
    query = select(log_blocks.c.version_id, literal(is_row_id), keys.c.value.label("key"), log_blocks.c.id)
    return query.join_from(log_blocks, keys, true()).where(which, keys.c.value.is_not(None))


def _read_blocks(connection: Connection, ids: list[int], *further: ColumnElement[Any]) -> Iterator[RowMapping]:
    for start in range(0, len(ids), _BLOCKS_AT_ONCE):
        query = select(*_KEY_COLUMNS, *further).where(log_blocks.c.id.in_(ids[start : start + _BLOCKS_AT_ONCE]))
        yield from connection.execute(query).mappings().all()


def _first_few(connection: Connection, sizes: Select[*tuple[Any, ...]]) -> list[int]:
    """Of blocks given by id and size, as many as a short transaction can deal with."""
    ids, total = [], 0
    for block_id, n_rows in connection.execute(sizes.limit(_BLOCKS_AT_ONCE)).all():
        ids.append(block_id)
        if (total := total + n_rows) >= _ROWS_AT_ONCE:
            break
    return ids


def _count_rows(connection: Connection, version_id: str, *conditions: ColumnElement[bool]) -> int:
    query = select(func.sum(log_blocks.c.n_rows)).where(log_blocks.c.version_id == version_id, *conditions)
    return connection.scalar(query) or 0


def _of_model(table: Table, name: str) -> ColumnElement[bool]:
    return table.c.version_id.in_(select(versions.c.id).filter_by(name=name))
