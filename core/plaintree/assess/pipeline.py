"""Calendar checks, rebalancing, training and calibration as one procedure, which each fold repeats."""

from dataclasses import dataclass, replace
from functools import partial

from pydantic import BaseModel, ConfigDict, Field

from plaintree.assess.calendar_trends import without_unsupported_trends
from plaintree.assess.calibration import calibrated, fit_calibrator
from plaintree.assess.validation import out_of_fold, tested_rows
from plaintree.errors import InputError
from plaintree.learners.common.base import Learner, LearnerSettings, Run, TreeSettings
from plaintree.learners.common.missing import share_missing_labels
from plaintree.learners.common.monotone import monotone_tree
from plaintree.learners.common.node_values import recount_nodes
from plaintree.learners.registry import DEFAULT_ALGORITHM, LEARNERS, Params, configure
from plaintree.model.model import Model
from plaintree.progress import portion
from plaintree.resampling.folds import make_folds
from plaintree.resampling.rebalancing import Treatment, rebalanced
from plaintree.table.dataset import Dataset

CALIBRATION_FOLDS = 3
SCORED_ON_TRAINING_ROWS = ("out_of_bag", "tried")
"""Details that would pass for a model's accuracy, though after a treatment they describe the rebalanced rows."""


class RecipeSpec(BaseModel):
    """A way to fit."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    algorithm: str = Field(
        default=DEFAULT_ALGORITHM, description="The learner.", json_schema_extra={"enum": list(LEARNERS)}
    )
    params: Params = Field(default_factory=Params)
    treatment: Treatment | None = Field(
        default=None, description="How to even out rare classes while learning. It implies `calibrate`."
    )
    calibrate: bool = Field(
        default=False, description="Correct probabilities that are too bold or too timid, from held-out rows."
    )

    def pipeline(self, dataset: Dataset, seed: int) -> "Pipeline":
        """Build the pipeline, or raise InputError if it does not suit the table."""
        given = {name: value for name, value in vars(self.params).items() if value is not None}
        learner, settings = configure(self.algorithm, given, dataset)
        if field := "treatment" if self.treatment else "calibrate" if self.calibrate else None:
            if dataset.schema.target.kind != "classes":
                raise InputError.about(field, f"`{field}` applies only to one target of classes. Remove it.")
            if not make_folds(dataset, CALIBRATION_FOLDS, seed):
                detail = f"`{field}` corrects probabilities on held-out rows, and none can be. Add rows, or remove it."
                raise InputError.about(field, detail)
        return Pipeline(learner, settings, self.treatment, self.calibrate, seed)


@dataclass(frozen=True)
class Pipeline:
    learner: Learner
    settings: LearnerSettings
    treatment: Treatment | None
    calibrate: bool
    seed: int

    def refit(self, dataset: Dataset) -> Model:
        """Train without the learner's reports, for when only predictions are needed."""
        return self.train(dataset, Run(self.seed, reporting=False))

    def train(self, dataset: Dataset, run: Run) -> Model:
        dataset, notices = without_unsupported_trends(dataset)
        model = self._calibrated(dataset, run)
        # Shared rows could cross a stated direction, and a dendrogram's trees hold logarithms.
        is_plain = model.link == "identity" and not model.has_formulas
        if self.settings.shares_missing_labels and dataset.monotone is None and is_plain:
            model = replace(model, trees=[share_missing_labels(model.only_tree, dataset)])
        return replace(model, warnings=[*notices, *model.warnings])

    def _calibrated(self, dataset: Dataset, run: Run) -> Model:
        folds = make_folds(dataset, CALIBRATION_FOLDS, self.seed) if self.treatment or self.calibrate else []
        if not folds:  # Also in a fold too small to calibrate; `RecipeSpec.pipeline` has checked the whole table.
            return self.learner.train(dataset, self.settings, run)
        share = 1 / (1 + len(folds))
        model = self._uncalibrated(dataset, replace(run, progress=portion(run.progress, 0, share)))
        refit = partial(self._uncalibrated, run=Run(self.seed, reporting=False))
        outputs = out_of_fold(dataset, refit, folds, portion(run.progress, share, 1))
        model = calibrated(
            model, fit_calibrator(model, outputs, dataset.subset(tested_rows(folds), features=False)), dataset
        )
        return replace(model, details={**model.details, "treatment": self.treatment, "calibrated": True})

    def _uncalibrated(self, dataset: Dataset, run: Run) -> Model:
        treated = dataset
        if self.treatment:  # Training with costs as well would favour the rare class twice.
            treated = rebalanced(replace(dataset, costs=None), self.treatment, self.seed)
        model = self.learner.train(treated, self.settings, run)
        if len(model.joins) > 1:
            detail = f"{self.learner.name} multiplies the probabilities of several steps, which cannot be corrected."
            raise InputError.about("algorithm", f"{detail} Leave out `treatment` and `calibrate`.")
        if not self.treatment:
            return model
        details = {name: value for name, value in model.details.items() if name not in SCORED_ON_TRAINING_ROWS}
        model = recount_nodes(replace(model, details=details, costs=dataset.costs), dataset)
        if len(model.trees) > 1:  # An ensemble overfits its training rows, so they cannot calibrate it.
            return model
        if model.link == "softmax":
            return calibrated(model, fit_calibrator(model, model.outputs(dataset.x), dataset, fit_slope=False), dataset)
        if isinstance(self.settings, TreeSettings):
            return replace(model, trees=[self.settings.finished(model.only_tree, dataset)])
        return replace(model, trees=[monotone_tree(model.only_tree, dataset)])
