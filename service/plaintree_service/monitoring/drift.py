"""A version's drift and its reference, in child processes, which read the database themselves."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Connection, RowMapping, delete, select

from plaintree.assess.reference import ExpectedBands, ReferenceSpec, expected_bands, table_reference
from plaintree.assess.traffic import Cohort, policies_in
from plaintree.errors import InputError, Notice
from plaintree.explain.coverage import SLIPPED
from plaintree.explain.drift import measure_drift
from plaintree.explain.drift_report import Drift
from plaintree.model.model import Model
from plaintree.model.reference import Reference
from plaintree.table.table import Table
from plaintree_service.audit.trail import Action, record_event
from plaintree_service.database.engine import Database, child_database, upsert
from plaintree_service.database.tables import datasets, drift_references, now
from plaintree_service.datasets.store import copy_table
from plaintree_service.http.errors import ApiError
from plaintree_service.http.refs import Ref
from plaintree_service.models import lookup
from plaintree_service.models.store import training_table
from plaintree_service.monitoring import forecasts, store
from plaintree_service.monitoring.schemas import DriftReference, DriftReport, ReferenceRequest, ServedCoverage
from plaintree_service.policies import store as policies
from plaintree_service.predictions.tasks import load_in_child
from plaintree_service.runtime.child import Parent

_JUDGED_FORECASTS = 50_000


class _Stored(NamedTuple):
    """A row of `drift_references`."""

    given: dict[str, Any] | None
    figures: dict[str, Any] | None
    bands: dict[str, Any]


def report(parent: Parent, url: str, ref: Ref, since: datetime, folder: Path) -> DriftReport:
    database = child_database(url)
    version = database.read_now(lookup.find_ready, ref)
    periods, latest = (database.read_now(read, version["id"], since) for read in (store.periods, store.latest))
    drift, given = _measure(parent, database, version, periods, latest, folder, has_history=True)
    coverage, notices = served_coverage(parent, database, version)
    fields = dict(drift) | {"notes": [*drift.notes, *(own.message for own in notices if own.code != SLIPPED)]}
    if coverage and coverage.slipped:
        fields |= {"status": "drifted", "drifted": True, "warnings": [notices[0], *drift.warnings]}
    return DriftReport(model=str(lookup.ref_of(version)), since=since, reference=given, served=coverage, **fields)


def served_coverage(
    parent: Parent, database: Database, version: RowMapping
) -> tuple[ServedCoverage | None, list[Notice]]:
    """A forecast can be judged only some time after it was served, so this has no regard for `hours`."""
    model, name = _model(parent, version), version["name"]
    if not (model.uncertainty and database.read_now(store.has_outcomes, name)):
        return None, []
    since = store.start_of_hour(store.KEPT_HOURS)
    logged = database.read_now(forecasts.read, model, name, [version["id"]], since, _JUDGED_FORECASTS)
    return forecasts.measure(model, logged)


def of_latest_rows(
    parent: Parent, url: str, ref: Ref, since: datetime, folder: Path
) -> tuple[Drift, ServedCoverage | None]:
    database = child_database(url)
    version = database.read_now(lookup.find_ready, ref)
    latest = database.read_now(store.latest, version["id"], since)
    drift = _measure(parent, database, version, latest, latest, folder, has_history=False)[0]
    return drift, served_coverage(parent, database, version)[0]


def _measure(
    parent: Parent,
    database: Database,
    version: RowMapping,
    periods: list[Cohort],
    latest: list[Cohort],
    folder: Path,
    has_history: bool,
) -> tuple[Drift, DriftReference | None]:
    """What has to be worked out from a table is stored, so that the table is read once."""
    model, stored = _model(parent, version), database.read_now(_read, version["id"])
    given = DriftReference.model_validate(stored.given) if stored.given else None
    fit = version["spec"] or {}
    folds = fit.get("validation") or {}
    spec = given or ReferenceSpec(weight=fit.get("weight"), group=folds.get("group"), time=folds.get("time"))
    dataset = given.dataset if given else database.read_now(training_table, lookup.ref_of(version))
    load_table = _table_loader(database, dataset, folder)
    reference = Reference.model_validate(stored.figures) if stored.figures else model.training.reference
    figures, bands = stored.figures, {name: ExpectedBands(**own) for name, own in stored.bands.items()}
    if load_table and not reference:
        with suppress(InputError):  # The report then says what it could not check.
            figures = (reference := table_reference(model, load_table(), spec)).model_dump(mode="json")
    used = sorted(policies_in([*periods, *latest]))
    for name in set(used) - bands.keys():
        policy = database.read_now(policies.get, policies.parse_ref(name)).policy
        assert policy  # Only a listing leaves it out.
        bands[name] = expected_bands(model, policy, load_table, spec, is_training=not given)
    if (found := _Stored(stored.given, figures, {name: own.model_dump() for name, own in bands.items()})) != stored:
        database.write_now(_remember, lookup.ref_of(version), found)
    return measure_drift(model, periods, latest, reference, {name: bands[name] for name in used}, has_history), given


def set_reference(
    parent: Parent, url: str, ref: Ref, request: ReferenceRequest, folder: Path
) -> tuple[Ref, DriftReference, dict[str, Any]]:
    """Return the arguments of `store_reference`, which the caller's process runs so that the audit names the caller."""
    database = child_database(url)
    version = database.read_now(lookup.find_ready, ref)
    table = Table.load(database.read_now(copy_table, folder, request.dataset))
    figures = table_reference(_model(parent, version), table, request).model_dump(mode="json")
    return lookup.ref_of(version), DriftReference(**dict(request), rows=table.n_rows, set_at=now()), figures


def store_reference(connection: Connection, version: Ref, given: DriftReference, figures: dict[str, Any]) -> None:
    row = _Stored(given.model_dump(mode="json"), figures, {})._asdict()
    upsert(connection, drift_references, [row | {"version_id": _locked(connection, version)["id"]}])
    record_event(connection, Action.REFERENCE_SET, version.name, version=version.label, dataset=given.dataset)


def remove_reference(connection: Connection, ref: Ref) -> None:
    version = _locked(connection, ref)
    if not _read(connection, version["id"]).given:
        raise ApiError(404, f"{lookup.ref_of(version)} has not been given a reference, so there is none to remove.")
    connection.execute(delete(drift_references).filter_by(version_id=version["id"]))
    record_event(connection, Action.REFERENCE_REMOVED, ref.name, version=version["version"])


def _locked(connection: Connection, ref: Ref) -> RowMapping:
    version = lookup.ref_of(lookup.find_ready(connection, ref))
    store.lock_version(connection, version, exclusive=True)
    return lookup.find(connection, version)


def _read(connection: Connection, version_id: str) -> _Stored:
    row = connection.execute(select(*drift_references.c[*_Stored._fields]).filter_by(version_id=version_id)).first()
    return _Stored(*row) if row else _Stored(None, None, {})


def _remember(connection: Connection, version: Ref, found: _Stored) -> None:
    """Unless the version has been given another reference meanwhile."""
    version_id = store.lock_version(connection, version, exclusive=True)
    if version_id and _read(connection, version_id).given == found.given:
        upsert(connection, drift_references, [found._asdict() | {"version_id": version_id}])


def _model(parent: Parent, version: RowMapping) -> Model:
    return load_in_child(parent, lookup.ref_of(version)).predictor.model


def _table_loader(database: Database, dataset: str | None, folder: Path) -> Callable[[], Table] | None:
    """None if the table has been deleted."""
    if not (dataset and database.read_now(Connection.scalar, select(datasets.c.id).filter_by(id=dataset))):
        return None
    return cache(lambda: Table.load(database.read_now(copy_table, folder, dataset)))
