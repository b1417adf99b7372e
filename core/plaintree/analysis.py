"""The long analyses of a fitted model, which refit it many times on its own table."""

from typing import Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, computed_field, model_validator

from plaintree.assess.comparison import BaselineName, Candidate, Comparison, compare
from plaintree.assess.metrics import confusion_matrix
from plaintree.assess.pipeline import RecipeSpec
from plaintree.assess.reliability import Reliability, reliability
from plaintree.assess.stability import Stability, bootstrap, stability
from plaintree.assess.validation import out_of_fold, tested_rows
from plaintree.errors import InputError
from plaintree.explain.comparison import conclude
from plaintree.fitting import FitSpec, Plan, make_plan, read_dataset
from plaintree.learners.registry import DEFAULT_ALGORITHM, LEARNERS
from plaintree.model.model import Model
from plaintree.progress import Progress, portion, silent
from plaintree.resampling.folds import describe_scheme, make_folds
from plaintree.table.limits import Limits
from plaintree.table.spec import Validation
from plaintree.table.table import Table

USUAL_RIVALS = (DEFAULT_ALGORITHM, "cart", "forest", "boosting")
USUAL_RESAMPLES = 50


class AnalysisSpec(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    kind: Literal["reliability", "stability", "comparison"] = Field(
        description="`reliability` is for one target of classes, and gives the `stability` of the same refits too."
    )
    resamples: int | None = Field(
        default=None, ge=10, le=1000, description=f"For reliability and stability; {USUAL_RESAMPLES} unless given."
    )
    candidates: list[RecipeSpec] | None = Field(
        default=None,
        max_length=30,
        description="For a comparison, what to try beside the model itself. By default the main algorithms.",
    )
    yardsticks: list[BaselineName] | None = Field(
        default=None, max_length=4, description="For a comparison. By default all that suit the target."
    )

    @model_validator(mode="after")
    def _settings_suit_the_kind(self) -> Self:
        for name in ["resamples"] if self.kind == "comparison" else ["candidates", "yardsticks"]:
            if getattr(self, name) is not None:
                raise ValueError(f"`{name}` has no effect on a {self.kind} analysis")
        return self


class Findings(BaseModel):
    reliability: Reliability | None = None
    stability: Stability | None = None
    comparison: Comparison | None = None

    @computed_field(description="For a comparison: what it comes to, in words.")  # type: ignore[prop-decorator]
    @property
    def conclusion(self) -> str | None:
        return conclude(self.comparison) if self.comparison else None


def check(table: Table, fit: FitSpec, spec: AnalysisSpec, limits: Limits = Limits()) -> None:
    """Raise InputError for all that can be known to be wrong without fitting."""
    plan = _plan(table, fit, spec, limits)
    if spec.kind == "comparison":
        _candidates(plan, spec)


def analyse(
    model: Model, table: Table, fit: FitSpec, spec: AnalysisSpec, limits: Limits = Limits(), progress: Progress = silent
) -> Findings:
    """`table` and `fit` are what gave `model`."""
    progress(0, "reading the table")
    dataset, pipeline, folds, scoring = plan = _plan(table, fit, spec, limits)
    if spec.kind == "comparison":
        contenders = compare(model, dataset, _candidates(plan, spec), folds, scoring, progress)
        scheme = describe_scheme(dataset, folds, fit.validation.holdout)
        return Findings(comparison=Comparison(scheme=scheme, rows=len(tested_rows(folds)), contenders=contenders))
    in_time = None if dataset.times is None else folds[-1]
    folds, count = [in_time] if in_time else folds, spec.resamples or USUAL_RESAMPLES
    share = count / (count + len(folds)) if spec.kind == "reliability" else 1
    refits = bootstrap(dataset, pipeline, in_time, count, portion(progress, 0, share))
    findings = Findings(stability=stability(model, refits))
    if spec.kind == "reliability":
        decisions = model.decide(out_of_fold(dataset, pipeline.refit, folds, portion(progress, share, 1)))
        original = confusion_matrix(dataset.subset(tested_rows(folds), features=False), decisions)
        findings.reliability = reliability(original, refits, dataset.costs)
    return findings


def _plan(table: Table, fit: FitSpec, spec: AnalysisSpec, limits: Limits) -> Plan:
    plan = make_plan(dataset := read_dataset(table, fit, limits), fit)
    if spec.kind == "reliability" and dataset.schema.target.kind != "classes":
        raise InputError.about("kind", "Reliability is defined for one target of classes. Ask for `stability`.")
    if not (folds := plan.folds or make_folds(dataset, Validation().folds, fit.seed)):
        raise InputError("The model's table has too few rows to hold any out, so it cannot be analysed.")
    return plan._replace(folds=folds)


def _candidates(plan: Plan, spec: AnalysisSpec) -> list[Candidate]:
    dataset, pipeline = plan.dataset, plan.pipeline
    rivals = [RecipeSpec(algorithm=name) for name in USUAL_RIVALS if not LEARNERS[name].unsupported_target(dataset)]
    candidates: list[Candidate] = [pipeline]
    for position, rival in enumerate(rivals if spec.candidates is None else spec.candidates):
        try:
            candidates.append(rival.pipeline(dataset, pipeline.seed))
        except InputError as error:
            raise InputError.about(f"candidates.{position}", error.detail) from None
    suitable = [name for name in get_args(BaselineName) if name != "naive_bayes" or dataset.schema.target.classes]
    if not set(spec.yardsticks or ()) <= set(suitable):
        raise InputError.about("yardsticks", "Naive Bayes cannot predict numbers. Remove it.")
    candidates += suitable if spec.yardsticks is None else spec.yardsticks
    return [candidate for position, candidate in enumerate(candidates) if candidate not in candidates[:position]]
