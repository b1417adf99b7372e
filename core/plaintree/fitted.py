"""The library's interface: `fit`, `load` and the `FittedModel` that they return. `docs/library.md` is its tutorial."""

import html
import json
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, TypedDict, TypeVar, Unpack, overload

import polars as pl
from pydantic import BaseModel, ValidationError

from plaintree import interop
from plaintree.assess.evaluation import EvaluationSpec, LabelledSpec, labelled_dataset
from plaintree.assess.matchup import Rival
from plaintree.assess.recalibration import Recalibration
from plaintree.assess.reference import ReferenceSpec, with_history
from plaintree.assess.segments import held_out_breakdowns
from plaintree.editing.measuring import edit_fit, edit_on_table
from plaintree.editing.spec import EditSpec
from plaintree.errors import Fault, InputError, Notice, PlaintreeWarning
from plaintree.exchange.dialects import DIALECTS
from plaintree.exchange.importing.load import import_file, import_object, with_measurements
from plaintree.exchange.importing.spec import ImportSpec
from plaintree.exchange.python import to_python
from plaintree.exchange.row_schema import row_schema
from plaintree.exchange.sql import to_sql
from plaintree.explain import summary
from plaintree.explain.coverage import describe_recalibration
from plaintree.explain.drift import table_drift
from plaintree.explain.drift_report import Drift
from plaintree.explain.importance import Importance, importance
from plaintree.explain.matchup import Matchup, matchup
from plaintree.explain.page import PageListing, list_page
from plaintree.explain.pictures.options import RowOptions
from plaintree.explain.predictor import Answers, Predictor
from plaintree.explain.preview import Preview, preview, preview_on_table
from plaintree.explain.report import Report, evaluate, report
from plaintree.explain.rules import RuleListing, list_rules
from plaintree.explain.scored_file import score_table
from plaintree.files.read import read_file
from plaintree.fitting import FitSpec, fit_dataset, read_dataset
from plaintree.interop import NOT_A_TABLE, answer_frame, is_frame, is_records, plain_records
from plaintree.learners.registry import Params
from plaintree.model import evidence
from plaintree.model.assessment import Metrics
from plaintree.model.document import from_json, to_json
from plaintree.model.model import Model
from plaintree.parallel import limit_threads
from plaintree.predict.engine import Predictions
from plaintree.predict.forecasts import ForecastSpec
from plaintree.predict.policy import Decider, Policy
from plaintree.progress import Progress, report_progress
from plaintree.recalibrating import RECALIBRATED, RecalibrationSpec, inherited_columns, recalibrate_on_table
from plaintree.table.cells import Headers
from plaintree.table.dataset import Dataset
from plaintree.table.encode import Encoder, Rows, RowWarnings
from plaintree.table.frames import few_records, from_frame
from plaintree.table.history import Earlier, HistoryColumns
from plaintree.table.options import ReadOptions
from plaintree.table.schema import Schema
from plaintree.table.table import Table, from_records

if TYPE_CHECKING:
    from plaintree.explain.pictures.gallery import Gallery
    from plaintree.explain.pictures.picture import Picture

FilePath: TypeAlias = str | os.PathLike[str]
Data: TypeAlias = Any
"""A file's path, a pandas or polars frame, or records."""
Fields: TypeAlias = Mapping[str, Any] | BaseModel
Spec = TypeVar("Spec", bound=BaseModel)

_KEPT_CELLS = 5_000_000
"""A larger training table is read again when it is needed, unless it came from an iterator."""
_FEW_ROWS = 500
"""Up to here, answers are made sooner as lists than as series."""
_SERVICE_FIELDS = {"wait", "promote", "dataset"}
_OTHER_FORMATS = {".sql": "to_sql()", ".py": "to_python()", ".html": "card()"}
_OTHER_FORMATS |= dict.fromkeys([".svg", ".png", ".pdf"], "picture().save(path)")


def fit(
    data: Data,
    target: str | Sequence[str],
    *,
    name: str = "model",
    read: Fields | None = None,
    progress: bool | Progress = True,
    n_jobs: int | None = None,
    **fields: Any,
) -> "FittedModel":
    """Fit and validate a model, as `POST /fit` does.

    `data` is the path of a CSV, xlsx, Parquet or JSON file, a pandas or polars frame, or a list of records. `fields`
    are those of the request: `algorithm`, `params`, `positive`, `features`, `ignore`, `protected`, `columns`,
    `durations`, `weight`, `costs`, `monotone`, `loss`, `quantile`, `validation`, `treatment`, `calibrate`, `top_k`,
    `task` and `seed`. `read` settles an ambiguous file. `history` adds summaries of an entity's earlier rows.
    `name` titles the card and the exports. `progress` is a bar on a terminal or in a notebook, nothing, or a function
    of the fraction done and the stage. `n_jobs` limits the threads, and never changes the model.
    """
    if misplaced := sorted(fields.keys() & Params.model_fields.keys() - FitSpec.model_fields.keys()):
        setting = misplaced[0]
        raise InputError.about(setting, f"`{setting}` is a setting of the algorithm. Give it in `params`.")
    if misplaced := sorted(fields.keys() & _SERVICE_FIELDS):
        raise InputError.about(misplaced[0], f"`{misplaced[0]}` concerns a service. Use `plaintree.Client.fit`.")
    spec = read_spec(FitSpec, fields | {"target": str(target) if isinstance(target, int) else target})
    with report_progress(progress, "reading the table") as report_stage, limit_threads(n_jobs):
        dataset = read_dataset(table := _table(data, read), spec)
        if table.n_rows * len(table.names) <= _KEPT_CELLS or isinstance(data, Iterator):
            data = table
        del table
        model = fit_dataset(dataset, spec, report_stage)
    warn(model.warnings)
    return FittedModel(model, name, dataset.sample(), _Origin(data, read, spec, dataset.checksum))


def load(source: FilePath | bytes, name: str | None = None) -> "FittedModel":
    """Open a model document, as `FittedModel.save` and `GET /models/{ref}/export` write it."""
    document, stem = (source, "model") if isinstance(source, bytes) else (Path(source).read_bytes(), Path(source).stem)
    model = from_json(document)
    warn(notice for notice in model.warnings if notice == evidence.DROPPED)
    return FittedModel(model, name or stem)


class _Origin(NamedTuple):
    """The fit that made a model in this process."""

    data: Data
    read: Fields | None
    spec: FitSpec
    checksum: int

    def reread(self) -> tuple[Table, Dataset]:
        dataset = read_dataset(table := _table(self.data, self.read), self.spec)
        if dataset.checksum != self.checksum:
            raise InputError("The training table has changed since this model was fitted. Fit it again.")
        return table, dataset


def import_model(
    source: Any, *, name: str | None = None, data: Data = None, read: Fields | None = None, **fields: Any
) -> "FittedModel":
    """Take over a model of LightGBM, XGBoost or scikit-learn, as `POST /models/{name}/import` does.

    `source` is the fitted object, or the path or contents of LightGBM's text or XGBoost's JSON; never a pickle.
    `fields` are `target`, `labels`, `positive`, `features`, `categories`, `format`, `iterations` and `missing`.
    `data` is a labelled table that the model has not seen, which gives it metrics. See `docs/imports.md`.
    """
    if isinstance(fields.get("target"), str):
        fields["target"] = [fields["target"]]
    spec = read_spec(ImportSpec, fields)
    if interop.is_model_text(source):
        source = source.encode()
    elif _is_path(source):
        source, name = Path(source).read_bytes(), name or Path(source).stem
    is_file = isinstance(source, bytes | bytearray)
    model = import_file(bytes(source), spec) if is_file else import_object(source, spec)
    model = model if data is None else with_measurements(model, _table(data, read, model.schema))
    warn(model.warnings)
    return FittedModel(model, name or model.algorithm)


class PredictKeywords(TypedDict, total=False):
    """The keywords of `FittedModel.predict`, for type checkers."""

    explain: bool
    policy: Fields | None
    interval: float | None
    quantiles: Sequence[float] | None
    exceeds: Sequence[float] | None
    times: bool
    windows: Sequence[Fields] | None
    now: str | date | None
    absent_as_missing: bool
    on_error: Literal["fail", "skip"]
    reasons: bool
    earlier: Data
    own_history: bool
    read: Fields | None


class FittedModel:
    """A model that predicts, explains and describes itself as the service would. Get one from `fit` or `load`."""

    def __init__(
        self, model: Model, name: str = "model", training_sample: Dataset | None = None, origin: _Origin | None = None
    ) -> None:
        self.model, self.name = model, name
        self._training_sample, self._origin = training_sample, origin
        self._decider_of_json = lru_cache(8)(lambda policy: Decider(model, _policy(json.loads(policy))))
        self._last_decider: tuple[Policy, Decider] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle, like a saved document, leaves out the training rows."""
        return type(self), (replace(self.model, held_out=None), self.name)

    @property
    def metrics(self) -> Metrics | None:
        """The scores on held-out rows; None without validation."""
        return self.model.metrics

    @property
    def recalibration(self) -> Recalibration | None:
        """The coverage and the loss before and after, if its quantiles were recalibrated."""
        with suppress(KeyError, ValidationError):  # A document's details may have any shape.
            return Recalibration.model_validate(self.model.details["recalibration"])
        return None

    @property
    def warnings(self) -> list[Notice]:
        return list(self.model.warnings)

    @property
    def columns(self) -> list[str]:
        """Those that a row to predict must have."""
        return self.model.used_columns

    @overload
    def predict(self, data: list[dict[str, Any]], **options: Unpack[PredictKeywords]) -> Answers: ...
    @overload
    def predict(self, data: FilePath | pl.DataFrame, **options: Unpack[PredictKeywords]) -> pl.DataFrame: ...
    @overload
    def predict(self, data: Data, **options: Unpack[PredictKeywords]) -> Any: ...

    def predict(
        self,
        data: Data,
        *,
        explain: bool = False,
        policy: Fields | None = None,
        interval: float | None = None,
        quantiles: Sequence[float] | None = None,
        exceeds: Sequence[float] | None = None,
        times: bool = False,
        windows: Sequence[Fields] | None = None,
        now: str | date | None = None,
        absent_as_missing: bool = False,
        on_error: Literal["fail", "skip"] = "fail",
        reasons: bool = True,
        earlier: Data = None,
        own_history: bool = False,
        read: Fields | None = None,
    ) -> Any:
        """Predict each row. The options are those of `POST /predict`, but `policy` is the policy itself.

        Records give the list of answers that `/predict` gives. A frame gives a frame of the same library, with one
        row for each of its own, and a file gives a polars frame. For those two, `reasons=False` is much quicker.
        `earlier` may be any kind of table.
        """
        if on_error not in ("fail", "skip"):
            raise InputError.about("on_error", "`on_error` must be 'fail' or 'skip'.")
        predictor, forecast = self.predictor, None
        asked = {"interval": interval, "quantiles": quantiles, "exceeds": exceeds, "windows": windows, "now": now}
        if times or any(option is not None for option in asked.values()):
            forecast = read_spec(ForecastSpec, asked | {"times": times}).forecast
        decider = None if policy is None else self._decider(policy)
        skips, source = on_error == "skip", Earlier(self._earlier(earlier, read), own_history)
        gives_records = is_records(data)
        predict = predictor.predict if reasons or gives_records else predictor.engine.predict

        def predicted(rows: Rows, skips: bool) -> Predictions:
            faults: Sequence[Fault] = ()
            if earlier is not None or own_history:
                rows, faults = predictor.engine.history(forecast, decider).complete(rows, source, absent_as_missing)
            return predict(rows, absent_as_missing, skips, explain, decider, forecast, faults)

        if gives_records:
            warn(RowWarnings((predictions := predicted(plain_records(data), skips)).encoded))
            return predictor.answers(predictions, explain)
        # What is wrong with a frame is said of it as a table, however few its rows are.
        records = few_records(data) if is_frame(data) and not read else None
        if records is None or (predictions := predicted(records, True)).encoded.faults:
            table = self._read(data, read, earlier)
            if table.n_rows > _FEW_ROWS:
                options = {"reasons": reasons, "explain": explain, "absent_as_missing": absent_as_missing}
                columns, warned = score_table(
                    predictor, table, skips, earlier=source, decider=decider, forecast=forecast, **options
                )
                warn([*table.notices, *warned])
                return answer_frame(columns, like=data)
            predictions = predicted(table, skips)
            warn(table.notices)
        warn(RowWarnings(predictions.encoded))
        return answer_frame(predictor.columns(predictions, reasons=reasons, explain=explain, errors=skips), like=data)

    def history(self, data: Data, earlier: Data = None, *, own_history: bool = True, read: Fields | None = None) -> Any:
        """Every history column of the fit, for each row of a table: a frame, of the same library if `data` is one."""
        history, table = HistoryColumns(self.model.schema.histories()), self._read(data, read, earlier)
        if not history.definitions:
            raise InputError("This model has no history columns. Fit it with `history`.")
        source = Earlier(self._earlier([] if earlier is None else earlier, read), own_history)
        table, faults = history.complete(table, source)
        if faults:
            raise InputError.in_rows(faults, table.origin.place)
        warn(table.notices)
        headers = Headers(table.names)
        columns = {name: table.columns[headers.require(name, "data")].to_numpy() for name in history.definitions}
        return pl.DataFrame(columns, nan_to_null=True) if not hasattr(data, "iloc") else type(data)(columns, data.index)

    def evaluate(
        self,
        data: Data,
        *,
        by: str | Sequence[str] = (),
        policy: Fields | None = None,
        earlier: Data = None,
        read: Fields | None = None,
        **fields: Any,
    ) -> Report:
        """Measure it on a new table that has the target. `fields` are those of `POST /models/{ref}/evaluate`."""
        spec = read_spec(EvaluationSpec, fields | {"by": [by] if isinstance(by, str) else by})
        result = evaluate(
            self.model,
            self._read(data, read, earlier),
            spec,
            self._earlier(earlier, read),
            None if policy is None else _policy(policy),
        )
        warn(result.warnings)
        return result

    def drift(
        self,
        data: Data,
        *,
        policy: Fields | None = None,
        reference: Data = None,
        earlier: Data = None,
        read: Fields | None = None,
        **fields: Any,
    ) -> Drift:
        """How a table of new rows differs from training, as `GET /models/{ref}/drift` reports on traffic.

        A `reference` table stands for training. `fields` describe it: `weight`, `group`, `time` and `held_out`.
        """
        table = None if reference is None else self._read(reference, read, data, earlier)
        chosen = None if policy is None else _policy(policy)
        rows = with_history(self.model, self._read(data, read, earlier, reference), self._earlier(earlier, read))
        return table_drift(self.model, rows, chosen, table, read_spec(ReferenceSpec, fields))

    def report(self, by: str | Sequence[str] = (), policy: Fields | None = None) -> Report:
        """All that its validation measured, also in each segment of the columns in `by`, and under a `policy`."""
        if not by and policy is None:
            return report(self.model)
        if not (self._origin and self.model.held_out):
            field = "by" if by else "policy"
            raise InputError.about(
                field, f"This model has no held-out predictions. Give `{field}` to `evaluate` instead."
            )
        by = read_spec(EvaluationSpec, {"by": [by] if isinstance(by, str) else by}).by
        chosen = None if policy is None else _policy(policy)
        return report(self.model, held_out_breakdowns(self.model, *self._origin.reread(), by, chosen))

    def edit(
        self,
        edits: Fields | Sequence[Fields],
        data: Data = None,
        *,
        refit: bool = False,
        note: str | None = None,
        read: Fields | None = None,
        progress: bool | Progress = True,
    ) -> "FittedModel":
        """A new model with these edits to its page, measured anew, as `POST /models/{ref}/edit` makes it.

        It is measured on the rows that its fit held out or, given `data`, on that table of rows that it has not seen.
        """
        listed = edits if isinstance(edits, Sequence) else [edits]
        spec, origin = read_spec(EditSpec, {"edits": listed, "refit": refit, "note": note}), self._origin
        if data is not None:
            table, fit_spec = self._read(data, read), origin and origin.spec
            model, origin = edit_on_table(self.model, spec, table, fit_spec, self._training_sample).model, None
        elif origin:
            with report_progress(progress, "reading the table") as report_stage:
                model = edit_fit(self.model, spec, origin.reread()[1], origin.spec, report_stage).model
        else:
            raise InputError.about(
                "data", "This model holds no rows. Give `data` that it has not seen, to measure the edit on."
            )
        warn(notice for notice in model.warnings if notice not in self.model.warnings)
        return FittedModel(model, self.name, self._training_sample, origin)

    def recalibrate(
        self, data: Data, *, earlier: Data = None, read: Fields | None = None, **fields: Any
    ) -> "FittedModel":
        """A new model whose quantiles suit these recent rows, as `POST /models/{ref}/recalibrate` makes it.

        Leave in the rows that have no outcome yet. `fields` are `days`, `group`, `weight`, `own_history` and
        `absent_as_missing`. Its `recalibration` says what changed.
        """
        table, training = self._read(data, read, earlier), None
        if origin := self._origin:
            fields = inherited_columns(table, origin.spec.weight, origin.spec.validation.group) | fields
            training = origin.data if isinstance(origin.data, Table) else None
        spec, before = read_spec(RecalibrationSpec, fields), self._earlier(earlier, read)
        model = recalibrate_on_table(self.model, table, spec, before, training or self._training_sample).model
        warn(notice for notice in model.warnings if notice not in (*self.model.warnings, RECALIBRATED))
        return FittedModel(model, self.name, self._training_sample, self._origin)

    def compare(
        self, against: "FittedModel", data: Data, *, earlier: Data = None, read: Fields | None = None, **fields: Any
    ) -> Matchup:
        """Set it against another model, on labelled rows that neither has seen. See `docs/analyses.md`."""
        if not isinstance(against, FittedModel):
            raise InputError.about("against", "`against` must be a model from `fit`, `load` or `import_model`.")
        names = (self.name, against.name) if self.name != against.name else ("this model", "the other")
        own, other = (
            Rival(name, side.model, side._training_sample) for name, side in zip(names, (self, against), strict=True)
        )
        result = matchup(
            own, other, self._read(data, read, earlier), read_spec(LabelledSpec, fields), self._earlier(earlier, read)
        )
        warn(result.warnings)
        return result

    def page(self) -> PageListing:
        """A single tree as a page to check by hand: the rules' starts, and the lines that add to them."""
        return list_page(self.model)

    def rules(self) -> RuleListing:
        return list_rules(self.model)

    def importance(self) -> list[Importance]:
        return importance(self.model)

    def preview(
        self,
        policy: Fields,
        data: Data = None,
        *,
        amount: float | None = None,
        earlier: Data = None,
        read: Fields | None = None,
    ) -> Preview:
        """What each band would hold: by the held-out scores, or on a table with its real amounts and the overrides."""
        if data is not None and amount is not None:
            raise InputError.about("amount", "A table has its own amounts. Remove `amount`.")
        decider = self._decider(policy)
        if data is None:
            result = preview(decider, amount)
        else:
            result = preview_on_table(decider, self._read(data, read, earlier), self._earlier(earlier, read))
        warn(result.warnings)
        return result

    def picture(self, name: str | None = None, data: Data = None, **options: Any) -> "Picture":
        """One of the pictures in `docs/pictures.md`. Those that show rows take `data`, or else the training rows.

        By default it is the `page` of a model that has lines, unless an option of `tree` is given, and else the `tree`.
        """
        name = name or ("page" if self.model.has_lines and not options else "tree")
        try:
            return self._gallery(data).draw(name, read_spec(RowOptions, options))
        except InputError as error:
            if data is None and self._training_sample is None:
                error.add_note("This model holds no rows. For a picture that shows rows, give it a table.")
            raise

    def pictures(self) -> list[str]:
        """The names of the pictures that this model has."""
        return [picture.name.value for picture in self._gallery().listing().pictures]

    def card(self) -> str:
        """The model card, as one printable HTML file."""
        from plaintree.explain.card import model_card

        return model_card(self._gallery(), self.name)

    def to_sql(
        self,
        dialect: Literal["sqlite", "postgresql"] = "sqlite",
        keep: Sequence[str] = (),
        policy: Fields | None = None,
        quantiles: Sequence[float] = (),
    ) -> str:
        """One SELECT over a table called `data`. `keep` names columns of it, such as its key, to return too."""
        if dialect not in DIALECTS:
            raise InputError.about("dialect", "`dialect` must be 'sqlite' or 'postgresql'.")
        decider = None if policy is None else self._decider(policy)
        return to_sql(self.model, dialect, self.name, [keep] if isinstance(keep, str) else keep, decider, quantiles)

    def to_python(self, policy: Fields | None = None, quantiles: Sequence[float] = ()) -> str:
        """A module with no dependencies, whose `predict(row)` gives the same answers."""
        return to_python(self.model, self.name, None if policy is None else self._decider(policy), quantiles)

    def row_schema(self) -> dict[str, Any]:
        """The JSON Schema of a row to predict."""
        return row_schema(self.model, self.name)

    def to_json(self) -> bytes:
        return to_json(self.model)

    def save(self, path: FilePath) -> None:
        """Write the model document, which is JSON. `load` and the service's import take it."""
        if method := _OTHER_FORMATS.get(suffix := Path(path).suffix.lower()):
            raise InputError(f"`save` writes the model as JSON. For a {suffix} file, use `{method}`.")
        Path(path).write_bytes(self.to_json())

    def __str__(self) -> str:
        model, forecast = self.model, self.model.assessment.forecast
        if model.has_lines or model.edits:
            body = str(self.page())
        elif len(model.trees) == 1 or model.joins:
            body = str(self.rules())
        else:
            body = summary.format_importance([entry.model_dump() for entry in self.importance()])
        return summary.join_paragraphs(
            f"{self._title}.\n{summary.format_size(model.size.model_dump())}",
            body,
            summary.format_scores(model.metrics.model_dump() if model.metrics else None),
            summary.format_forecast(forecast.model_dump()) if forecast and forecast.announced else "",
            summary.format_sentences("Recalibration:", describe_recalibration(found, model.schema.target_unit))
            if (found := self.recalibration)
            else "",
            summary.format_warnings(warning.model_dump() for warning in model.warnings),
        )

    def __repr__(self) -> str:
        return f"<FittedModel {self._title}>"

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        """A notebook shows a tree's picture above the text."""
        text, picture = str(self), self.picture().svg if len(self.model.trees) == 1 else ""
        page = f'<div style="overflow-x: auto">{picture}</div><pre style="white-space: pre-wrap">'
        return {"text/plain": text, "text/html": f"{page}{html.escape(text)}</pre>"}

    @property
    def _title(self) -> str:
        target = self.model.schema.target
        task = summary.format_task(self.model.algorithm, target.task, target.names, target.loss, target.quantile)
        return f"{summary.escape_controls(self.name)}: {task}"

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(self.model)

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.model.schema, self.model.used_features)

    def _decider(self, policy: Fields) -> Decider:
        """A `Policy` is known by its identity, which spares going through its lists for every row."""
        if not isinstance(policy, Policy):
            return self._decider_of_json(interop.to_json(policy))
        if not (last := self._last_decider) or last[0] is not policy:
            last = self._last_decider = policy, Decider(self.model, policy)
        return last[1]

    def _read(self, data: Data, read: Fields | None = None, *others: Data) -> Table:
        """`read` may be meant only for a file among the call's `others`."""
        is_for_another = not _is_path(data) and any(map(_is_path, others))
        return _table(data, None if is_for_another else read, self.model.schema)

    def _earlier(self, earlier: Data, read: Fields | None) -> Rows | None:
        """Records stay as they are, and may be none."""
        if earlier is None:
            return None
        if is_records(earlier):
            return plain_records(earlier)
        return (
            [] if is_frame(earlier) and not len(earlier) else self._read(earlier, read if _is_path(earlier) else None)
        )

    def _gallery(self, data: Data = None) -> "Gallery":
        from plaintree.explain.pictures.gallery import Gallery  # Here, so that fitting does not load matplotlib.

        rows = self._training_sample
        if data is not None:
            every_feature = range(len(self.model.schema.features))
            rows = labelled_dataset(self.model, self._read(data), EvaluationSpec(), every_feature)
        return Gallery(self.model, None if rows is None else lambda: rows)


def warn(notices: Iterable[Notice], stacklevel: int = 3) -> None:
    """By default each warning points at the line that called this function's caller."""
    for notice in notices:
        warnings.warn(PlaintreeWarning(summary.escape_controls(notice.message), notice.code), stacklevel=stacklevel)


def read_spec(spec: type[Spec], fields: Fields) -> Spec:
    """By way of JSON, so that tuples, NumPy values and keys that are labels mean what they do in a request."""
    try:
        return spec.model_validate(json.loads(interop.to_json(fields)))
    except ValidationError as error:
        raise InputError.from_validation(error.errors(include_input=False)) from None


def _policy(policy: Any) -> Policy:
    if isinstance(policy, Policy):
        return policy
    if not isinstance(policy, Mapping):
        example = '{"bands": [{"name": "allow"}, {"name": "review", "capacity": 0.05}]}'
        raise InputError.about("policy", f"`policy` must be the policy itself, such as {example}.")
    return read_spec(Policy, policy)


def _is_path(data: Data) -> bool:
    return isinstance(data, str | os.PathLike)


def _table(data: Data, read: Fields | None = None, like: Schema | None = None) -> Table:
    if isinstance(data, Table):
        return data
    if _is_path(data):
        return read_file(Path(data), read_spec(ReadOptions, read or {}), like=like)
    if read:
        raise InputError.about("read", "`read` applies only to a file. Use `columns` to say how a column is read.")
    if is_frame(data):
        return from_frame(data)
    if not is_records(data):
        raise InputError(f"A {type(data).__name__} is not a table. {NOT_A_TABLE}")
    return from_records(plain_records(data))
