"""`Client`: one method for each thing that a program asks of the service."""

import json
import os
import ssl
import time
import warnings
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias, TypeVar, overload
from urllib.parse import quote
from uuid import uuid4

import httpx

from plaintree.client import payloads
from plaintree.client.connection import JSON_TYPE, Connection, Effect
from plaintree.client.errors import ArgumentError, FitFailedError, UnreachableError
from plaintree.client.payloads import File, Frame, Records, json_body
from plaintree.client.resources import (
    Alias,
    AliasChange,
    CreatedKey,
    Dataset,
    DatasetDetail,
    DriftReference,
    DriftReport,
    Importance,
    Json,
    Key,
    LiveMetrics,
    Log,
    LoggedRow,
    Matchup,
    ModelVersion,
    MovedAlias,
    OutcomesReceipt,
    Page,
    PageListing,
    PolicyPreview,
    PolicyVersion,
    Predictions,
    Report,
    Resource,
    RuleListing,
    ScoredFile,
    ShadowReport,
)
from plaintree.explain.summary import escape_controls
from plaintree.interop import is_frame, to_json
from plaintree.progress import Progress, report_progress

if TYPE_CHECKING:
    from plaintree import FittedModel


ModelRef: TypeAlias = str | ModelVersion
"""`churn@3` (a version), `churn@challenger` (an alias), or `churn` for `churn@live`."""
PolicyRef: TypeAlias = str | PolicyVersion
"""`triage@2`, or `triage` for its newest version."""
TableSource: TypeAlias = File | Frame | Records | Dataset
AnyFrame = TypeVar("AnyFrame", bound=Frame)
Item = TypeVar("Item", bound=Resource)

_FIRST_POLL_SECONDS, _POLL_SECONDS = 0.015, 0.25  # pauses grow with the wait, so they add little to a quick fit
_RESTART_SECONDS = 120
_LARGEST_PAGE = 1000


class Client:
    """A client of a running service. Threads may share one.

        with Client("http://127.0.0.1:8000") as client:
            client.fit("claims.csv", name="claims", target="fraud")
            client.predict("claims", [{"amount": 2500}])

    `url` and `key` default to PLAINTREE_URL and PLAINTREE_API_KEY. `timeout` is how many seconds the service may stay
    silent; the default exceeds its own limit on a request. A request is sent up to `retries` more times, but only if
    it cannot take effect twice. `verify` is as in httpx. Errors are subclasses of `ClientError`.
    """

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        timeout: float | None = 660,
        retries: int = 3,
        verify: ssl.SSLContext | bool = True,
    ) -> None:
        self._connection = Connection(url, key, timeout, retries, verify)
        self.url = self._connection.url

    def __repr__(self) -> str:
        return f"Client({self.url!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def request(
        self, method: str, path: str, *, params: Json | None = None, json: Json | None = None
    ) -> httpx.Response:
        """Call a route that has no method here, with the same key, retries and errors."""
        if not path.startswith("/"):  # a whole URL would take the key to another host
            raise ArgumentError("The path must start with a slash, as /models does.")
        effect = Effect.NONE if method.upper() == "GET" else Effect.STORED
        return self._connection.send(
            method.upper(), path, effect, params=params, **{} if json is None else json_body(json)
        )

    # Fitting

    def fit(
        self,
        data: TableSource | None = None,
        /,
        *,
        name: str,
        target: str | Sequence[str],
        wait: bool | float = True,
        progress: bool | Progress = True,
        idempotency_key: str | None = None,
        **fields: Any,
    ) -> ModelVersion:
        """Fit a new version of `name` on the service. `fields` are any others of `POST /fit`.

        `data` is a path, a binary file, a frame, records or a `Dataset`; or give `dataset="<id>"`. If `wait` is False
        or a number of seconds, the version may still be `pending`. `progress` is as in `plaintree.fit`. Pass an
        `idempotency_key` if a new run of your program must not make a second version either.
        """
        return self._start_fit("/fit", data, fields | {"target": target}, name, wait, progress, idempotency_key)

    def retrain(
        self,
        model: ModelRef,
        *data: TableSource,
        wait: bool | float = True,
        progress: bool | Progress = True,
        idempotency_key: str | None = None,
        **fields: Any,
    ) -> ModelVersion:
        """Fit a new version with all of a version's settings. Its `changes` say what is different.

        `data` is any number of `Dataset`s, and at most one other table. `fields` are `promote`, `read` and `datasets`.
        """
        stored = [table.id for table in data if isinstance(table, Dataset)]
        if len(sent := [table for table in data if not isinstance(table, Dataset)]) > 1:
            raise ArgumentError("Only one table can be sent along. Store the others with `create_dataset`.")
        fields["datasets"] = [*fields.get("datasets", ()), *stored]
        path, table = _path("models", model, "retrain"), sent[0] if sent else None
        return self._start_fit(path, table, fields, None, wait, progress, idempotency_key)

    def edit(
        self,
        model: ModelRef,
        edits: Mapping[str, Any] | Sequence[Mapping[str, Any]],
        data: Dataset | None = None,
        *,
        wait: bool | float = True,
        progress: bool | Progress = True,
        idempotency_key: str | None = None,
        **fields: Any,
    ) -> ModelVersion:
        """Make a new version with these edits to a version's page. `fields` are `refit`, `note` and `promote`.

        It is measured on the rows that its fit held out or, given `data`, on that stored table.
        """
        if not isinstance(data, Dataset | None):
            raise ArgumentError("`data` must be a stored table. Store it with `create_dataset`.")
        fields["edits"] = [edits] if isinstance(edits, Mapping) else edits
        return self._start_fit(_path("models", model, "edit"), data, fields, None, wait, progress, idempotency_key)

    def recalibrate(
        self, model: ModelRef, data: TableSource | None = None, *, idempotency_key: str | None = None, **fields: Any
    ) -> ModelVersion:
        """Make a new version whose quantiles suit the recent outcomes: those of the log, or else of the table `data`.

        `fields` are any of `POST /models/{ref}/recalibrate`, such as `promote` and `days`.
        """
        path = _path("models", model, "recalibrate")
        return self._start_fit(path, data, _with_earlier(fields), None, True, False, idempotency_key)

    def wait(self, model: ModelRef, *, timeout: float | None = None, progress: bool | Progress = True) -> ModelVersion:
        """Return a version once it is ready. Raise `FitFailedError`, or `TimeoutError` after `timeout` seconds.

        A fit outlives a restart of the service, so this waits two minutes for a service that has gone away.
        """
        version = model if isinstance(model, ModelVersion) else self.version(model)
        ref, started = version.ref, time.monotonic()
        stage, last_answer = version.progress.stage, started
        with report_progress(progress) as report:
            while version.pending:
                report(version.progress.fraction, escape_controls(stage))
                if timeout is not None and time.monotonic() - started >= timeout:
                    raise TimeoutError(f"The fit of {ref} did not end within {timeout:g} seconds. It goes on.")
                time.sleep(min(_FIRST_POLL_SECONDS + (time.monotonic() - started) / 15, _POLL_SECONDS))
                try:
                    version = ModelVersion(self._connection.call("GET", _path("models", ref), Effect.NONE, retries=0))
                    stage, last_answer = version.progress.stage, time.monotonic()
                except UnreachableError as error:
                    stage = "waiting for the service"
                    if time.monotonic() - last_answer > _RESTART_SECONDS:
                        error.args += (f"The fit of {ref} goes on once the service is back.",)
                        raise
        if version.error:
            raise FitFailedError.from_problem(version.error | {"ref": ref}, f"The fit of {ref} failed.")
        if version.status != "ready":
            raise FitFailedError.from_problem({"detail": f"The fit of {ref} was {version.status}.", "ref": ref})
        return version

    def cancel(self, model: ModelRef) -> ModelVersion:
        """Stop a fit that is queued or running."""
        return ModelVersion(self._connection.call("POST", _path("models", model, "cancel"), Effect.STORED))

    def push(self, model: Any, *, name: str, promote: bool = False, **fields: Any) -> ModelVersion:
        """Make a new version of `name` from a `FittedModel`, a fitted estimator, or the path of a saved one.

        It may be LightGBM's, XGBoost's or scikit-learn's, with `fields` as in `POST /models/{name}/import`.
        """
        model, dataset = getattr(model, "fitted_model_", model), fields.pop("dataset", None)
        if not (isinstance(model, str | os.PathLike | bytes | bytearray) or hasattr(model, "to_json")):
            model, fields = payloads.imported(model, fields), {}
        params = payloads.import_query(fields) | {"promote": promote, "dataset": dataset and _ref(dataset)}
        request: Json = {
            "params": params,
            "content": payloads.model_bytes(model),
            "headers": {"Content-Type": JSON_TYPE},
        }
        return ModelVersion(self._connection.call("POST", _path("models", name, "import"), Effect.STORED, **request))

    def pull(self, model: ModelRef) -> "FittedModel":
        """Download a version as a model that predicts in this process."""
        from plaintree import load

        return load(self.export(model).encode(), _ref(model))

    # Predicting

    @overload
    def predict(
        self, model: ModelRef, rows: AnyFrame, *, policy: PolicyRef | None = None, **options: Any
    ) -> AnyFrame: ...

    @overload
    def predict(
        self, model: ModelRef, rows: Records, *, policy: PolicyRef | None = None, **options: Any
    ) -> Predictions: ...

    def predict(
        self, model: ModelRef, rows: Records | Frame, *, policy: PolicyRef | None = None, **options: Any
    ) -> Any:
        """Records give a list of dictionaries, which also has the answer's `id`, `model` and `policy`.

        A frame gives a frame. `options` are any others of `POST /predict`, such as `explain=True` or `interval=0.9`.
        `earlier` is records or a frame; for `predict_file` and `evaluate`, it may be a `Dataset`.
        """
        if payloads.is_file(rows):
            raise ArgumentError("`predict` takes records or a frame. Use `predict_file` for a file.")
        body = {"model": _ref(model), "rows": payloads.to_records(rows), **_predict_options(options, policy)}
        answers = Predictions(self._connection.call("POST", "/predict", _predict_effect(options), **json_body(body)))
        skips = options.get("on_error") == "skip"
        return payloads.to_frame(answers, rows, with_errors=skips) if is_frame(rows) else answers

    def predict_file(
        self, model: ModelRef, file: File | Frame, /, output: File, *, policy: PolicyRef | None = None, **options: Any
    ) -> ScoredFile:
        """Write a table with its predictions to `output`: as CSV, or as a workbook to a path that ends in `.xlsx`.

        A path is replaced only once the answer is whole.
        """
        if isinstance(output, str | os.PathLike) and Path(output).suffix.lower() == ".xlsx":
            options.setdefault("format", "xlsx")
        media_type = "application/vnd.openxmlformats" if options.get("format") == "xlsx" else "text/csv"
        form = {"model": _ref(model), "options": to_json(_predict_options(options, policy))}
        with (
            payloads.file_upload(file) as files,
            payloads.replace_file(Path(output))
            if isinstance(output, str | os.PathLike)
            else nullcontext(output) as sink,
        ):
            request: Json = {"sink": sink, "data": form, "files": files}
            headers = self._connection.send(
                "POST", "/predict/file", _predict_effect(options), media_type, **request
            ).headers
        names = {"id": "Plaintree-Prediction-Id", "model": "Plaintree-Model", "policy": "Plaintree-Policy"}
        facts = {field: headers.get(header) for field, header in names.items()}
        facts |= json.loads(headers.get("Plaintree-Counts", "{}"))
        return ScoredFile(facts | {"warnings": json.loads(headers.get("Plaintree-Warnings", "[]"))})

    # Versions and aliases

    def version(self, model: ModelRef) -> ModelVersion:
        return ModelVersion(self._connection.get(_path("models", model)))

    def versions(
        self, name: str | None = None, *, status: str | None = None, limit: int | None = None, offset: int = 0
    ) -> Page[ModelVersion]:
        """The versions of all models or of one. Like every listing, it is whole unless it has a `limit`."""
        return self._list("/models", "models", ModelVersion, limit, offset, name=name, status=status)

    def delete_version(self, model: ModelRef) -> None:
        self._connection.send("DELETE", _path("models", model), Effect.STORED)

    def delete_model(self, name: str) -> None:
        """Remove every version of a name for good, the live one too, with its aliases, log and outcomes."""
        self._connection.send("DELETE", _path("models", name, "versions"), Effect.STORED)

    def promote(self, model: ModelRef, alias: str = "live", *, expected: int | None = None) -> MovedAlias:
        """Point an alias at a version: `promote("churn@3")`, or `promote("churn@4", "shadow")`.

        `expected` is the version that it must replace. What may harm callers is raised as a `PlaintreeWarning`.
        """
        version = model if isinstance(model, ModelVersion) else self.version(model)
        path = _path("models", version.name, "aliases", alias)
        return self._move_alias("PUT", path, {"version": version.version, "expected": expected})

    def rollback(self, name: str, alias: str = "live", *, expected: int | None = None) -> MovedAlias:
        """Go back to the version before this one. Each further rollback goes further back."""
        return self._move_alias("POST", _path("models", name, "aliases", alias, "rollback"), {"expected": expected})

    def aliases(self, name: str) -> dict[str, Alias]:
        listing = self._connection.get(_path("models", name, "aliases"))
        return {alias["alias"]: Alias(alias) for alias in listing["aliases"]}

    def alias_history(
        self, name: str, alias: str = "live", *, limit: int | None = None, offset: int = 0
    ) -> Page[AliasChange]:
        return self._list(_path("models", name, "aliases", alias, "history"), "history", AliasChange, limit, offset)

    def delete_alias(self, name: str, alias: str) -> None:
        self._connection.send("DELETE", _path("models", name, "aliases", alias), Effect.STORED)

    # Reading a model

    def page(self, model: ModelRef) -> PageListing:
        """A single tree as a page to check by hand: the rules' starts, and the lines that add to them."""
        return PageListing(self._connection.get(_path("models", model, "page")))

    def rules(self, model: ModelRef) -> RuleListing:
        return RuleListing(self._connection.get(_path("models", model, "rules")))

    def importance(self, model: ModelRef) -> list[Importance]:
        return list(map(Importance, self._connection.get(_path("models", model, "importance"))["importance"]))

    def report(self, model: ModelRef, by: str | Sequence[str] = (), policy: PolicyRef | None = None) -> Report:
        """The held-out metrics with their intervals, curves, and each rule's outcome; also by the columns in `by`."""
        return Report(self._connection.get(_path("models", model, "report"), **_breakdown_options(by, policy)))

    def evaluate(
        self,
        model: ModelRef,
        data: TableSource | None = None,
        *,
        by: str | Sequence[str] = (),
        policy: PolicyRef | None = None,
        **fields: Any,
    ) -> Report:
        """The report, measured on a new table that has the target. `data` is as for `fit`."""
        fields |= _breakdown_options(by, policy)
        return Report(self._post_table(_path("models", model, "evaluate"), Effect.NONE, data, _with_earlier(fields)))

    def compare(self, model: ModelRef, against: ModelRef, data: TableSource | None = None, **fields: Any) -> Matchup:
        """One version against another, on a labelled table that neither has seen. The rest is as for `evaluate`."""
        path, query = _path("models", model, "compare"), {"against": _ref(against)}
        return Matchup(self._post_table(path, Effect.NONE, data, _with_earlier(fields), params=query))

    def export(
        self,
        model: ModelRef,
        format: Literal["json", "sql", "python"] = "json",
        *,
        dialect: Literal["sqlite", "postgresql"] | None = None,
        keep: Sequence[str] | None = None,
        policy: PolicyRef | None = None,
        quantiles: Sequence[float] | None = None,
    ) -> str:
        """The model's document, an SQL query or a Python module. `dialect` and `keep` go with SQL."""
        path = _path("models", model, "export")
        query: Json = {"format": format, "dialect": dialect, "keep": keep}
        query |= {"policy": None if policy is None else _ref(policy), "quantiles": quantiles}
        media_type = JSON_TYPE if format == "json" else "text/plain"
        return self._connection.send("GET", path, Effect.NONE, media_type, params=query).text

    # Policies

    def create_policy(self, name: str, bands: Sequence[Mapping[str, Any]], **fields: Any) -> PolicyVersion:
        """Make the next version of a policy. `fields` are any others of `POST /policies`."""
        return PolicyVersion(self._change("POST", "/policies", {"name": name, "bands": bands, **fields}))

    def policy(self, policy: PolicyRef) -> PolicyVersion:
        return PolicyVersion(self._connection.get(_path("policies", policy)))

    def policies(
        self, name: str | None = None, *, retired: bool | None = None, limit: int | None = None, offset: int = 0
    ) -> Page[PolicyVersion]:
        """The versions that are in use or, with `retired=True`, those that are not."""
        return self._list("/policies", "policies", PolicyVersion, limit, offset, name=name, retired=retired)

    def retire_policy(self, policy: PolicyRef) -> None:
        """Stop a version from deciding or, given only a name, every version. They can still be read."""
        self._connection.send("POST", _path("policies", policy, "retire"), Effect.STORED)

    def preview_policy(
        self,
        policy: PolicyRef | Json,
        model: ModelRef,
        *,
        dataset: str | Dataset | None = None,
        amount: float | None = None,
    ) -> PolicyPreview:
        """What each band would hold with this model: by its held-out scores, or on a stored table.

        `policy` is a stored one, or the fields of one that is not.
        """
        query = {"model": _ref(model), "dataset": dataset and _ref(dataset), "amount": amount}
        if isinstance(policy, dict):
            body = json_body(query | {"policy": policy})
            return PolicyPreview(self._connection.call("POST", "/policies/preview", Effect.NONE, **body))
        return PolicyPreview(self._connection.get(_path("policies", policy, "preview"), **query))

    # Stored tables

    def create_dataset(self, data: File | Frame | Records, *, name: str | None = None, **fields: Any) -> DatasetDetail:
        """Store a table, for any number of fits and evaluations."""
        return DatasetDetail(self._post_table("/datasets", Effect.STORED, data, fields, name))

    def dataset(self, dataset: str | Dataset) -> DatasetDetail:
        return DatasetDetail(self._connection.get(_path("datasets", dataset)))

    def datasets(self, *, limit: int | None = None, offset: int = 0) -> Page[Dataset]:
        return self._list("/datasets", "datasets", Dataset, limit, offset)

    def delete_dataset(self, dataset: str | Dataset) -> None:
        self._connection.send("DELETE", _path("datasets", dataset), Effect.STORED)

    # Monitoring

    def drift(self, model: ModelRef, *, hours: int | None = None) -> DriftReport:
        """The traffic of the last week, or of so many `hours`, against the training rows."""
        return DriftReport(self._connection.get(_path("models", model, "drift"), hours=hours))

    def set_drift_reference(self, model: ModelRef, dataset: str | Dataset, **fields: Any) -> DriftReference:
        """Measure drift against a stored table. `fields` are `weight`, `group`, `time` and `held_out`."""
        body = {"dataset": _ref(dataset), **fields}
        return DriftReference(self._change("PUT", _path("models", model, "drift", "reference"), body))

    def delete_drift_reference(self, model: ModelRef) -> None:
        self._connection.send("DELETE", _path("models", model, "drift", "reference"), Effect.STORED)

    def shadow(self, name: str, *, hours: int | None = None) -> ShadowReport:
        """How the decisions of the version with the alias `shadow` differ from the live one's."""
        return ShadowReport(self._connection.get(_path("models", name, "shadow"), hours=hours))

    def set_log(self, name: str, **settings: Any) -> Log:
        """Turn the prediction log on, or replace all its settings: `id_field`, `keep_days`, `keep_inputs`, `paused`."""
        return Log(self._change("PUT", _path("models", name, "log"), settings))

    def log(self, name: str) -> Log:
        """The settings of the prediction log."""
        return Log(self._connection.get(_path("models", name, "log")))

    def delete_log(self, name: str) -> None:
        """Turn the log off, and remove its rows and outcomes."""
        self._connection.send("DELETE", _path("models", name, "log"), Effect.STORED)

    def logged_rows(
        self,
        model: ModelRef,
        *,
        row_id: str | int | None = None,
        prediction_id: str | None = None,
        limit: int | None = None,
        offset: int = 0,
    ) -> Page[LoggedRow]:
        path = _path("models", model, "predictions")
        return self._list(path, "rows", LoggedRow, limit, offset, row_id=row_id, prediction_id=prediction_id)

    def post_outcomes(self, name: str, outcomes: Mapping[Any, Any]) -> OutcomesReceipt:
        """Store what happened to rows, keyed by your id for each. A missing value withdraws an outcome.

        For a duration, an outcome may be the time at which it ended, as a `datetime` or as text.
        """
        body = {"outcomes": [{"id": row_id, "outcome": outcome} for row_id, outcome in outcomes.items()]}
        return OutcomesReceipt(self._change("POST", _path("models", name, "outcomes"), body))

    def live_metrics(
        self,
        model: ModelRef,
        *,
        hours: int | None = None,
        against: ModelRef | None = None,
        answers: Literal["all", "first", "last"] | None = None,
        by: str | Sequence[str] = (),
        policy: PolicyRef | None = None,
        dataset: str | Dataset | None = None,
    ) -> LiveMetrics:
        """Metrics on the logged rows that have an outcome, compared with the shadow or with `against`.

        `by` breaks them down by logged columns, or by those of a stored `dataset` that has the rows' ids.
        """
        path = _path("models", model, "live-metrics")
        query = _breakdown_options(by, policy) | {"dataset": dataset and _ref(dataset)}
        return LiveMetrics(
            self._connection.get(path, hours=hours, against=against and _ref(against), answers=answers, **query)
        )

    # Keys

    def create_key(self, name: str, scopes: Sequence[str]) -> CreatedKey:
        """Make a named key. Its secret, `key`, cannot be read again."""
        return CreatedKey(self._change("POST", "/keys", {"name": name, "scopes": scopes}))

    def api_keys(self, *, limit: int | None = None, offset: int = 0) -> Page[Key]:
        return self._list("/keys", "keys", Key, limit, offset)

    def revoke_key(self, name: str) -> None:
        self._connection.send("DELETE", _path("keys", name), Effect.STORED)

    def _change(self, method: str, path: str, body: Json) -> Json:
        return self._connection.call(method, path, Effect.STORED, **json_body(body))

    def _move_alias(self, method: str, path: str, body: Json) -> MovedAlias:
        # Not even a PUT is repeated: the repeat could overrule a move that someone made in between.
        moved = MovedAlias(self._change(method, path, body))
        for notice in moved.warnings:
            from plaintree.errors import PlaintreeWarning  # Here, so that the command starts without pydantic.

            warnings.warn(
                PlaintreeWarning(escape_controls(f"{moved.ref}: {notice.message}"), notice.code), stacklevel=3
            )
        return moved

    def _start_fit(
        self,
        path: str,
        data: TableSource | None,
        fields: Json,
        name: str | None,
        wait: bool | float,
        progress: bool | Progress,
        idempotency_key: str | None,
    ) -> ModelVersion:
        fields = fields | {"wait": 0 if isinstance(wait, bool) else wait}
        if idempotency_key is None and self._connection.retries:
            idempotency_key = uuid4().hex
        headers = {} if idempotency_key is None else {"Idempotency-Key": idempotency_key}
        with report_progress(progress, "sending and checking the table") as report:
            version = ModelVersion(self._post_table(path, Effect.NONE, data, fields, name, headers))
            return self.wait(version, progress=report) if wait is True else version

    def _post_table(
        self,
        path: str,
        effect: Effect,
        data: Any,
        fields: Json,
        name: str | None = None,
        headers: Json | None = None,
        params: Json | None = None,
    ) -> Json:
        """Post records or a stored table's id to `path`, or a file or frame to `path/file`."""
        named = {} if name is None else {"name": name}
        if payloads.is_file(data) or is_frame(data):
            with payloads.file_upload(data) as files:
                form = named | {"options": to_json(fields)}
                return self._connection.call(
                    "POST", f"{path}/file", effect, data=form, files=files, headers=headers, params=params
                )
        if isinstance(data, Dataset):
            fields = fields | {"dataset": data.id}
        elif data is not None:
            fields = fields | {"rows": payloads.to_records(data)}
        request = json_body(named | fields)
        request["headers"] |= headers or {}
        return self._connection.call("POST", path, effect, params=params, **request)

    def _list(
        self, path: str, field: str, kind: type[Item], limit: int | None, offset: int, **filters: Any
    ) -> Page[Item]:
        page = self._connection.get(path, limit=_LARGEST_PAGE if limit is None else limit, offset=offset, **filters)
        position, total = offset + len(page[field]), page["total"]
        while limit is None and position < total:
            following = self._connection.get(path, limit=_LARGEST_PAGE, offset=position, **filters)
            # Items that were added meanwhile come first, and push as many old ones from the last page onto this one.
            repeated = max(following["total"] - total, 0)
            page[field] += following[field][repeated:]
            position, total = position + max(repeated, _LARGEST_PAGE), following["total"]
        return Page(map(kind, page[field]), page)


def _ref(named: object) -> str:
    if isinstance(named, ModelVersion | PolicyVersion):
        return named.ref
    if isinstance(named, Dataset):
        return named.id
    if isinstance(named, str):
        return named
    raise ArgumentError(f"Expected a name such as 'churn' or 'churn@3', not {type(named).__name__}.")


def _path(*parts: object) -> str:
    segments = [_ref(part) for part in parts]
    for segment in segments:
        # Escaping does not help with these: servers resolve dots and decode a slash before they choose the route.
        if segment in ("", ".", "..") or "/" in segment:
            raise ArgumentError(f"{segment!r} is not a name. A name has letters, digits, dots, dashes and underscores.")
    return "".join(f"/{quote(segment, safe='@', errors='replace')}" for segment in segments)


def _with_earlier(options: Json) -> Json:
    if (earlier := options.get("earlier")) is None:
        return options
    if isinstance(earlier, Dataset):
        return options | {"earlier": None, "earlier_dataset": earlier.id}
    if payloads.is_file(earlier):
        raise ArgumentError("`earlier` takes records, a frame or a `Dataset`. Store a file with `create_dataset`.")
    return options | {"earlier": payloads.to_records(earlier)}


def _predict_options(options: Json, policy: PolicyRef | None) -> Json:
    options = _with_earlier(options)
    return options if policy is None else options | {"policy": _ref(policy) if isinstance(policy, Resource) else policy}


def _breakdown_options(by: str | Sequence[str], policy: PolicyRef | None) -> Json:
    return _predict_options({"by": [by] if isinstance(by, str) else list(by)} if by else {}, policy)


def _predict_effect(options: Json) -> Effect:
    return Effect.NONE if options.get("monitor") is False else Effect.COUNTED
