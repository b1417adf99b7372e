"""Evaluation of a fitted model on a labelled table, overall and leaf by leaf."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import Field

from plaintree.arrays import Floats
from plaintree.assess import diagnostics
from plaintree.assess.estimates import observed_quantile, weighted_mean, weighted_share
from plaintree.assess.intervals import check_forecasts, forecast, judge
from plaintree.assess.metrics import MIN_SUMMARY_ROWS, measure
from plaintree.assess.pending import with_pending_settled
from plaintree.assess.segments import MAX_BY, computed_features, policy_banding, table_breakdowns
from plaintree.assess.validation import ScoringSpec, with_own_baseline
from plaintree.errors import Fault, InputError, Notice
from plaintree.model.assessment import Assessment, Estimate, LeafOutcome, Observation
from plaintree.model.integrity import LARGEST
from plaintree.model.layout import FRACTIONAL
from plaintree.model.model import Model, typical_outputs
from plaintree.parallel import in_threads
from plaintree.predict.policy import Policy
from plaintree.resampling.folds import Fold
from plaintree.table.cells import Headers, counted, listed
from plaintree.table.censoring import with_open_rows
from plaintree.table.dataset import Dataset
from plaintree.table.durations import lead_times
from plaintree.table.encode import Encoder, Rows
from plaintree.table.history import Earlier, HistoryColumns
from plaintree.table.identifiers import group_codes
from plaintree.table.infer import RawColumn
from plaintree.table.loss import check_counts
from plaintree.table.schema import label_text
from plaintree.table.table import Table
from plaintree.table.targets import encode_target, read_amounts

MAX_LEAVES = 500
CHUNK_ROWS = 2**14
_ROWS = "rows of the table"


class LabelledSpec(ScoringSpec):
    """How a labelled table is read and scored."""

    weight: str | None = Field(default=None, description="A column of case weights.")
    group: str | None = Field(default=None, description="A column whose rows count as one observation in intervals.")
    absent_as_missing: bool = Field(default=False, description="Take a column that the table lacks as missing values.")
    own_history: bool = Field(
        default=True, description="Whether the table's rows are each other's history, as they are in a fit."
    )


class EvaluationSpec(LabelledSpec):
    by: list[str] = Field(
        default=[], max_length=MAX_BY, description="Columns to break the result down by, besides any protected ones."
    )


def assess_table(
    model: Model, table: Table, spec: EvaluationSpec, earlier: Rows | None = None, policy: Policy | None = None
) -> tuple[Assessment, list[Notice]]:
    """Evaluate on a new labelled table. The baseline predicts that table's best constant."""
    features = {*model.interval_features, *computed_features(model.schema, spec.by).values()}
    dataset = labelled_dataset(model, table, spec, features, earlier, pending=True)
    check_counts(dataset)
    scoring = spec.scoring_options(dataset, model.assessment.positive)
    rows = np.arange(dataset.n_rows)
    held, baseline = with_own_baseline(model, dataset, model.outputs(dataset.x), scoring)
    fields: dict[str, Any] = {"leaves": leaf_outcomes(model, dataset, scoring.positive, in_sample=False)}
    assert dataset.rows is not None
    banding = policy_banding(policy, model, table, dataset.rows, held.outputs) if policy else None
    fields["breakdowns"] = table_breakdowns(model, held, table, dataset, rows, spec.by, banding)
    if model.uncertainty:
        fields |= judge(forecast(model.uncertainty, dataset, Fold(rows, rows), held.outputs[:, 0]), dataset)
    warnings = [*dataset.notices, *diagnostics.check_skill(held, baseline, fields.get("forecast"), _ROWS)]
    warnings += diagnostics.check_rare_classes(dataset, _ROWS)
    warnings += check_forecasts(fields.get("forecast"), model.schema, _ROWS)
    if absent := [name for name in model.training.protected if Headers(table.names).find(name) is None]:
        message = f"The table lacks the protected {listed(absent)}, so the report is not broken down by that."
        warnings.append(Notice(code="protected_absent", message=message))
    return measure(held, baseline, "a new table").model_copy(update=fields), warnings


def labelled_dataset(
    model: Model,
    table: Table,
    spec: LabelledSpec,
    features: Collection[int],
    earlier: Rows | None = None,
    pending: bool = False,
) -> Dataset:
    """With `pending`, a duration's rows that are under way count too."""
    history, n_columns = HistoryColumns(model.schema.histories(features)), len(table.names)
    table, unread = history.complete(table, Earlier(earlier, spec.own_history), spec.absent_as_missing)
    y, faults = encode_target(model.schema, table)
    encoded = Encoder(model.schema, features).encode(table, spec.absent_as_missing)
    weights = np.ones(len(y)) if spec.weight is None else read_amounts(_raw_column(table, "weight", spec.weight)).values
    for field, bad, message in (
        (spec.weight, ~(weights >= 0), "Expected a weight of 0 or more."),
        *(
            (name, np.abs(values) > LARGEST**0.5, "The number is too large.")
            for name, values in zip(model.schema.target.names, y.T, strict=True)
        ),
    ):
        faults += [Fault(row=row, field=field, message=message) for row in np.flatnonzero(bad)[:20].tolist()]
    if faults := sorted(dict.fromkeys([*faults, *encoded.faults, *unread]), key=lambda fault: fault.row or 0):
        raise InputError.in_rows(faults, table.origin.place)
    rows, names = np.flatnonzero(~np.isnan(y).any(axis=1) & (weights > 0)), listed(model.schema.target.names)
    if not len(rows):
        raise InputError(f"No row has a value in {names} and a weight above 0, so there is nothing to measure.")
    notices = list(table.notices)
    if earlier is None and len(table.names) > n_columns:
        message = (
            "History is worked out from this table alone, so its first rows have less than they would in use. Give "
            "the rows before it as `earlier` or `earlier_dataset`."
        )
        notices.append(Notice(code="short_history", message=message))
    between, censoring, left_out = model.schema.target_duration, None, len(y) - len(rows)
    if pending and between and all(map(Headers(table.names).find, (between.start.name, between.end.name))):
        found = with_open_rows(between, table, y[:, 0], rows, weights)
        rows, y, censoring, left_out = found.rows, found.y[:, None], found.censoring, left_out - found.n_open
        notices += found.notices
    if left_out:
        message = f"Left out {counted(left_out, 'row')} without a value in {names}, or of weight 0."
        notices.append(Notice(code="missing_target", message=message))
    if encoded.unseen:
        message = f"Labels that training never saw count as missing, in {counted(len(encoded.unseen), 'row')}."
        notices.append(Notice(code="unseen_label", message=message))
    groups = None if spec.group is None else group_codes(_raw_column(table, "group", spec.group))
    dataset = Dataset(model.schema, encoded.x, y, weights, model.costs, groups=groups, notices=tuple(notices))
    dataset = replace(dataset, censoring=censoring, lead_times=lead_times(model.schema, encoded.x))
    return with_pending_settled(replace(dataset.subset(rows), rows=rows))


def _raw_column(table: Table, setting: str, name: str) -> RawColumn:
    return RawColumn(table, Headers(table.names).require(name, setting))


def leaf_outcomes(model: Model, dataset: Dataset, positive: int | None, in_sample: bool) -> list[LeafOutcome]:
    """Predicted and observed outcomes in the largest leaves of a single tree. Fractional rows are left out."""
    if len(model.trees) > 1:
        return []
    tree, chunks = model.only_tree, np.array_split(dataset.x, 1 + dataset.n_rows // CHUNK_ROWS)
    leaves = np.concatenate(in_threads(tree.leaves, chunks))
    outputs = model.outputs(dataset.x) if tree.has_formulas else typical_outputs(model).take(leaves, axis=0)
    narrow = leaves.astype(np.min_scalar_type(-len(tree.nodes)))  # NumPy radix-sorts small integers.
    order = np.argsort(narrow, kind="stable")[np.count_nonzero(leaves == FRACTIONAL) :]
    starts = np.searchsorted(leaves[order], np.arange(len(tree.nodes) + 1))
    leaf_ids = np.flatnonzero(tree.is_leaf)
    outcomes = []
    for leaf in np.sort(leaf_ids[np.argsort(-tree.nodes["rows"][leaf_ids], kind="stable")[:MAX_LEAVES]]).tolist():
        rows = order[starts[leaf] : starts[leaf + 1]]
        truth = dataset.subset(rows, features=False)
        observed = _observations(truth, outputs.take(rows, axis=0), positive, in_sample) if len(rows) else []
        outcomes.append(LeafOutcome(node=leaf, in_sample=in_sample, rows=len(rows), outcomes=observed))
    return outcomes


def without_single_rows(leaves: list[LeafOutcome]) -> list[LeafOutcome]:
    """A model is passed around, and the mean of a row or two would give their targets away."""
    return [leaf if leaf.rows >= MIN_SUMMARY_ROWS else leaf.model_copy(update={"outcomes": []}) for leaf in leaves]


def _observations(truth: Dataset, outputs: Floats, positive: int | None, in_sample: bool) -> list[Observation]:
    target, predicted = truth.schema.target, truth.weights @ outputs / truth.weights.sum()
    if target.level:
        middle, found = observed_quantile(truth, outputs[:, 0])
        found = Estimate(value=found.value) if in_sample else found
        return [Observation(of=target.names[0], predicted=middle, observed=found)]
    if target.kind == "classes":
        label = int(predicted.argmax()) if positive is None else positive
        share = weighted_share(truth.y[:, 0] == label, truth.weights)
        subjects = [(label_text(target.classes[0][label]), label, share)]
    else:
        mean = weighted_mean if target.kind == "numbers" else weighted_share
        subjects = [(name, k, mean(truth.y[:, k], truth.weights)) for k, name in enumerate(target.names)]
    return [
        Observation(
            of=name,
            predicted=predicted[k],
            observed=Estimate(value=observed.value) if in_sample else observed.estimate(truth.groups),
        )
        for name, k, observed in subjects
    ]
