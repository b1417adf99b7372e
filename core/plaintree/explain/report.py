"""A model's report: held-out metrics and curves, each rule's outcome, importance and the learner's diagnostics."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from plaintree.assess.evaluation import EvaluationSpec, assess_table
from plaintree.errors import Notice
from plaintree.explain import summary
from plaintree.explain.importance import Importance, importance
from plaintree.explain.lines import LineRecurrence
from plaintree.explain.rules import list_rules
from plaintree.explain.segments import BreakdownListing, list_breakdowns
from plaintree.model.assessment import Assessment, Breakdown, LeafOutcome, Measurements
from plaintree.model.model import Model
from plaintree.predict.policy import Policy
from plaintree.table.encode import Rows
from plaintree.table.schema import Task
from plaintree.table.table import Table


class RuleOutcome(LeafOutcome):
    id: int
    text: str
    support: float = Field(description="The training rows that it covers.")


class _Detail(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class SizePoint(_Detail):
    terms: int
    leaves: int
    skill: float


class SkillBySize(_Detail):
    """The held-out skill of this model, of shorter ones, and of an ensemble."""

    points: list[SizePoint]
    boosting: float | None = Field(default=None, description="The skill of boosted trees, which nobody can read.")
    forest: float | None = Field(default=None, description="In a model of format 1, that of a forest instead.")
    chosen_terms: int


class PruningStep(_Detail):
    """Errors are shares of a single leaf's."""

    cp: float
    leaves: int
    error: float
    held_out_error: float | None = None
    standard_error: float | None = None
    chosen: bool


class OutOfBag(_Detail):
    rows: int
    skill: float | None = None
    error_rate: float | None = None
    rmse: float | None = None


class _Details(_Detail):
    skill_by_size: SkillBySize | None = None
    line_recurrence: LineRecurrence | None = None
    pruning: list[PruningStep] | None = None
    out_of_bag: OutOfBag | None = None


class Report(_Details, Measurements):
    """How far a model can be trusted."""

    task: Task
    warnings: list[Notice]
    rules: list[RuleOutcome] = Field(description="The largest rules of a single tree, up to 500.")
    breakdowns: list[BreakdownListing] = Field(description="By each column in `by`, and each protected one.")
    importance: list[Importance]
    interval_columns: list[str] | None = Field(
        description="The columns that a row needs for quantiles and intervals; null if the model gives none."
    )

    def __str__(self) -> str:
        return summary.format_report(self.model_dump())

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(str(self))


def report(model: Model, breakdowns: list[Breakdown] | None = None) -> Report:
    """The report from the validation that was done during the fit, with these `breakdowns` in place of its own."""
    assessment = model.assessment.model_copy(update={"breakdowns": breakdowns or model.assessment.breakdowns})
    return _report(model, assessment, model.warnings)


def evaluate(
    model: Model,
    table: Table,
    spec: EvaluationSpec | None = None,
    earlier: Rows | None = None,
    policy: Policy | None = None,
) -> Report:
    """The report from scoring the model on a new labelled table."""
    return _report(model, *assess_table(model, table, spec or EvaluationSpec(), earlier, policy))


def _report(model: Model, assessment: Assessment, warnings: Sequence[Notice]) -> Report:
    outcomes = {leaf.node: leaf for leaf in assessment.leaves}
    rules = [
        RuleOutcome(id=rule.id, text=rule.text, support=rule.support, **dict(outcomes[rule.node]))
        for rule in (list_rules(model).rules if outcomes and len(model.trees) == 1 else [])
        if rule.node in outcomes
    ]
    details = _Details()
    with suppress(ValidationError):  # The details of an imported document may have any shape.
        details = _Details.model_validate(dict(model.details))
    return Report(
        **{name: getattr(assessment, name) for name in Measurements.model_fields},
        **dict(details),
        task=model.schema.target.task,
        warnings=list(warnings),
        rules=rules,
        breakdowns=list_breakdowns(assessment.breakdowns, model.schema.target, assessment.positive),
        importance=importance(model),
        interval_columns=model.interval_columns,
    )
