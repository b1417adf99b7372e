"""Rows in, answers with reasons out: write `Predictions` as records for JSON, or as columns for tables and tensors."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from plaintree.arrays import Floats, Ints
from plaintree.assess.traffic import Buckets
from plaintree.errors import Fault, Notice
from plaintree.explain import wording
from plaintree.explain.answers import Columns, cells_at, outcome_columns, outcomes
from plaintree.explain.decisions import DecisionWriter
from plaintree.explain.forecasts import ForecastWriter
from plaintree.explain.nested_dichotomies import DichotomyReasons
from plaintree.explain.reasons import NONE_UNSEEN, EffectReasons, PageReasons, PathReasons
from plaintree.model.assessment import Assessment, ScoreTable
from plaintree.model.model import Model
from plaintree.model.node import Node, NumericSplit, Term, build_tree
from plaintree.model.page import line_name, used_subjects
from plaintree.model.uncertainty import Uncertainty
from plaintree.predict.engine import Engine, Predictions
from plaintree.predict.forecasts import ForecastSpec
from plaintree.predict.policy import Band, Decider, Policy
from plaintree.predict.times import TimeWindow
from plaintree.table.encode import Rows
from plaintree.table.schema import Between, Column, Schema, Target

Answers: TypeAlias = list[dict[str, Any]]
"""An `Answer`, as a plain dictionary, for each row."""


class Predictor:
    """Make one for a model and keep it, since it caches the texts of the rules."""

    def __init__(self, model: Model) -> None:
        self.model, self.engine = model, Engine(model)
        is_tree = len(model.trees) == 1
        self._paths = PathReasons(model) if is_tree else None
        self._page = PageReasons(model) if model.has_lines else None
        self._effects = self._page or (EffectReasons(model) if model.has_formulas or not is_tree else None)
        self._dichotomies = DichotomyReasons(model) if len(model.joins) > 1 else None
        # By node. The last entry is for FRACTIONAL, which is -1, and for an ensemble's rows.
        self._rules = [*(model.only_tree.rule_ids.tolist() if is_tree else ()), None]
        self._supports = [*map(wording.count, model.only_tree.nodes["rows"].tolist() if is_tree else ()), None]
        self._writers: WeakKeyDictionary[Decider, DecisionWriter] = WeakKeyDictionary()

    def answer(self, rows: Rows, *, explain: bool = False, **options: Any) -> Answers:
        """What `/predict` answers for these records. The options are those of `predict`."""
        return self.answers(self.predict(rows, explain=explain, **options), explain)

    def predict(
        self,
        rows: Rows,
        absent_as_missing: bool = False,
        skip_errors: bool = False,
        explain: bool = False,
        decider: Decider | None = None,
        forecast: ForecastSpec | None = None,
        faults: Sequence[Fault] = (),
        nows: Sequence[str] = (),
    ) -> Predictions:
        """With all that this model's reasons need."""
        contributions = explain or self._effects is not self._page
        return self.engine.predict(rows, absent_as_missing, skip_errors, contributions, decider, forecast, faults, nows)

    def reasons(self, predictions: Predictions) -> list[str]:
        reasons = self._paths.reasons(predictions) if self._paths else [""] * len(predictions.outputs)
        if self._effects:
            self._effects.append_to(reasons, predictions)
        if self._dichotomies:
            for row, reason in enumerate(reasons):
                reasons[row] = "; ".join([*(step["text"] for step in self._path(predictions, row)), reason])
        if predictions.forecast and predictions.forecast.waiting:
            self._forecasts.append_to(reasons, predictions.outputs[:, 0], predictions.forecast.waiting)
        return reasons

    def answers(self, predictions: Predictions, explain: bool = False, reasons: Sequence[Any] = ()) -> Answers:
        """`reasons` spares wording them again, if the caller has them."""
        answers = outcomes(self.model, predictions.outputs, predictions.predicted)
        reasons = reasons or self.reasons(predictions)
        for row, leaf in enumerate([-1] * len(answers) if predictions.leaves is None else predictions.leaves.tolist()):
            answer = answers[row]
            answer["rule"] = self._rules[leaf]
            answer["support"] = self._supports[leaf]
            answer["reason"] = reasons[row]
            answer["warnings"] = []
        if explain:
            self._add_explanations(answers, predictions)
        if decisions := predictions.decisions:
            self._writer(decisions.decider).add_to(answers, decisions, predictions.encoded)
        if predictions.forecast or predictions.times:
            self._forecasts.add_to(answers, predictions)
        if (encoded := predictions.encoded).notices or encoded.faults:
            for notice, rows in encoded.notices.items():
                for row in rows:
                    answers[row]["warnings"].append({"code": notice.code, "message": notice.message})
            for row, fault in encoded.first_faults().items():
                answers[row] = {"prediction": None, "warnings": [], "error": fault.model_dump()}
        return answers

    def columns(
        self,
        predictions: Predictions,
        *,
        reasons: bool = True,
        explain: bool = False,
        errors: bool = False,
        as_series: bool = False,
    ) -> Columns:
        """The answers as the columns of a scored table. A row with a fault is empty; `errors` adds its message.

        They are lists or, with `as_series`, mostly series, which is much quicker for thousands of rows.
        """
        encoded, n_rows, leaves = predictions.encoded, len(predictions.outputs), predictions.leaves
        columns = outcome_columns(self.model.schema.target, predictions.outputs, predictions.predicted, as_series)
        columns["rule"] = cells_at(self._rules, np.full(n_rows, -1) if leaves is None else leaves, as_series)
        if reasons:
            columns["reason"] = self._reason_series(predictions) if as_series else self.reasons(predictions)
        if explain:
            for name, numbers in self._contribution_columns(predictions).items():
                columns[name] = pl.Series(numbers) if as_series else numbers.tolist()
        if decisions := predictions.decisions:
            columns |= self._writer(decisions.decider).columns(decisions, as_series)
        if predictions.forecast or predictions.times:
            columns |= self._forecasts.columns(predictions, outlook=reasons)
        columns["warnings"] = cells_at(*_warning_texts(encoded.notices, n_rows), as_series)
        faults = encoded.first_faults()
        for name, cells in columns.items() if faults else ():
            if isinstance(cells, pl.Series):
                columns[name] = cells.set(pl.Series(np.isin(np.arange(n_rows), list(faults))), None)
            else:
                for row in faults:
                    cells[row] = None
        if errors:
            chosen = np.full(n_rows, -1)
            chosen[list(faults)] = range(len(faults))
            columns["error"] = cells_at([*(fault.message for fault in faults.values()), None], chosen, as_series)
        return columns

    def _reason_series(self, predictions: Predictions) -> pl.Series:
        if self._dichotomies or (predictions.forecast and predictions.forecast.waiting):
            return pl.Series(self.reasons(predictions), dtype=pl.String)
        paths = self._paths.column(predictions) if self._paths else None
        if self._effects:
            return self._effects.column(paths, predictions)
        assert paths
        return paths.series()

    def _writer(self, decider: Decider) -> DecisionWriter:
        return self._writers.get(decider) or self._writers.setdefault(decider, DecisionWriter(decider))

    @cached_property
    def _forecasts(self) -> ForecastWriter:
        return ForecastWriter(self.model.schema)

    @cached_property
    def _feature_names(self) -> list[str]:
        return [line_name(self.model.schema, subject) for subject in used_subjects(self.model)]

    def _path(self, predictions: Predictions, row: int) -> list[dict[str, Any]]:
        x, unseen = predictions.encoded.x[row], predictions.encoded.unseen.get(row, NONE_UNSEEN)
        if self._dichotomies:
            return self._dichotomies.path(x, unseen, int(predictions.predicted[row, 0]))
        assert self._paths
        return self._paths.path(x, unseen)

    def _add_explanations(self, answers: Answers, predictions: Predictions) -> None:
        assert predictions.contributions
        names, targets = self._feature_names, self.model.schema.target.names
        baselines, values = predictions.contributions.baselines.tolist(), predictions.contributions.values.tolist()

        def by_target(items: Sequence[Any]) -> Any:
            return items[0] if len(targets) == 1 else dict(zip(targets, items, strict=True))

        for row, answer in enumerate(answers):
            named = [{name: size for name, size in zip(names, sizes, strict=True) if size} for sizes in values[row]]
            answer["baseline"], answer["contributions"] = by_target(baselines[row]), by_target(named)
            if self._paths or self._dichotomies:
                answer["path"] = self._path(predictions, row)
        for answer, whole in zip(answers, self._page.sums(predictions) if self._page else (), strict=False):
            answer["sum"] = whole

    def _contribution_columns(self, predictions: Predictions) -> dict[str, Floats]:
        assert predictions.contributions
        columns, targets = {}, self.model.schema.target.names
        for k, target in enumerate(targets):
            suffix, values = f"_{target}" if len(targets) > 1 else "", predictions.contributions.values[:, k].T
            columns[f"baseline{suffix}"] = predictions.contributions.baselines[:, k]
            columns |= {f"contribution{suffix}_{name}": values[slot] for slot, name in enumerate(self._feature_names)}
        return columns | (self._page.sum_columns(predictions) if self._page else {})


def _warning_texts(notices: Mapping[Notice, list[int]], n_rows: int) -> tuple[list[str | None], Ints]:
    """The distinct texts, and each row's position among them."""
    texts: list[str | None] = [None]
    chosen = np.zeros(n_rows, np.int64)
    for notice, rows in notices.items():
        earlier, positions = np.unique(chosen[rows], return_inverse=True)
        chosen[rows] = len(texts) + positions
        texts += [f"{texts[at]} {notice.message}" if at else notice.message for at in earlier.tolist()]
    return texts, chosen


def _tiny_models() -> tuple[Model, Model, Model]:
    """A tree, a page, and a sum of trees."""
    leaves = [Node(np.array([value]), 1, 1) for value in (0.0, 1.0)]
    tree = build_tree(Node(np.array([0.5]), 2, 2, [NumericSplit(0, 0.5)], children=leaves))
    line = build_tree(Node(np.zeros(1), 2, 2, terms=[Term(0, [1.0], low=0, high=1, missing=0)]))
    schema = Schema.numeric(["x"], Target(kind="numbers", names=("y",)))
    classes = Schema.numeric(["x"], Target(kind="classes", names=("y",), classes=((0,),)))
    summed = Model(classes, [tree, tree], [0.5, 0.5], link="softmax")
    return Model(schema, [tree]), Model(schema, [line], is_page=True), summed


def warm_up_pages() -> None:
    """Load, or compile, the kernels that a page's plain answers need."""
    _, page, _ = _tiny_models()
    Predictor(page).answer([{"x": 1}, {"x": None}])
    Buckets(page).count(np.zeros((1, 1)), [0], [0])


def warm_up() -> None:
    """The same for all predictions."""
    warm_up_pages()
    single, page, summed = _tiny_models()
    for model in (single, page, summed, replace(summed, combine="median")):
        Predictor(model).answer([{"x": 1}, {"x": None}], explain=True)
    schema, tree = single.schema, single.only_tree
    regions = build_tree(Node(np.array([0.0, 1.0]), 2, 2))
    start, end = (Column(name=name, type="datetime", parts=("date",), time_zone="UTC") for name in "ab")
    duration = Column(name="y", type="number", between=Between(start=start, end=end, unit="days"))
    timed = schema.model_copy(update={"target_columns": (duration,)})
    uncertain = Model(timed, [tree], uncertainty=Uncertainty(regions, np.array([[-2.0, 2.0]]), False, scorers=[tree]))
    asked = ForecastSpec(interval=0.8, now="2000-01-02", windows=[TimeWindow(end="2000-01-03")])
    Predictor(uncertain).answer([{"x": 1, "a": "2000-01-01"}], forecast=asked)
    scored = Assessment(positive=0, scores=ScoreTable(in_sample=False, rate=0, steps=[]))
    model = replace(summed, assessment=scored)
    policy = Policy(bands=[Band(name="allow"), Band(name="block", cost=1)], miss_cost=2)
    Predictor(model).answer([{"x": 1}], decider=Decider(model, policy))
