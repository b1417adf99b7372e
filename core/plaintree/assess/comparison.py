"""Paired comparison of pipelines and baselines on the same folds."""

import time
from collections.abc import Sequence
from functools import partial
from itertools import islice, product
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from pydantic import Field

from plaintree.arrays import Floats
from plaintree.assess.estimates import Statistic
from plaintree.assess.metrics import all_scores
from plaintree.assess.pipeline import Pipeline
from plaintree.assess.validation import ScoringOptions, tested_rows, with_baseline
from plaintree.model.assessment import Estimate, Record
from plaintree.model.model import Model, Size
from plaintree.parallel import limit_threads, parallel_map
from plaintree.progress import Progress, tracked
from plaintree.resampling.folds import Fold
from plaintree.resampling.rebalancing import Treatment
from plaintree.table.dataset import Dataset

BaselineName: TypeAlias = Literal["linear", "naive_bayes", "nearest_neighbours", "partial_least_squares"]
Candidate: TypeAlias = Pipeline | BaselineName


class Contender(Record):
    name: str = Field(examples=["cart + smote"])
    algorithm: str
    yardstick: bool = Field(description="A model of scikit-learn's, which cannot be fitted or served here.")
    params: dict[str, Any] = Field(default={}, description="The settings that were given.")
    treatment: Treatment | None = None
    calibrate: bool = False
    metrics: dict[str, Estimate]
    differences: dict[str, Estimate] = Field(description="Its metrics minus the first contender's, paired by row.")
    verdict: Literal["reference", "better", "worse", "no_clear_difference"] = Field(description="By `skill`.")
    size: Size | None = Field(description="The mean over the folds.")
    seconds: float = Field(description="Processor time to fit and score one fold, on one thread.")


class Comparison(Record):
    scheme: str
    rows: int
    contenders: list[Contender] = Field(description="The model itself comes first.")


class _FoldResult(NamedTuple):
    outputs: Floats
    size: Size | None
    seconds: float


def compare(
    model: Model,
    dataset: Dataset,
    candidates: Sequence[Candidate],
    folds: Sequence[Fold],
    scoring: ScoringOptions,
    progress: Progress,
) -> list[Contender]:
    """The first candidate is the one that gave `model`."""
    pairs = list(product(candidates, folds))
    fits = parallel_map(partial(_fit_fold, dataset), pairs, dataset.x.size)
    results = tracked(fits, len(pairs), progress, "comparing")
    groups = None if dataset.groups is None else dataset.groups[tested_rows(folds)]
    contenders: list[Contender] = []
    reference: dict[str, Statistic] = {}
    for candidate in candidates:
        fold_results = list(islice(results, len(folds)))
        outputs = np.concatenate([result.outputs for result in fold_results])
        scores = all_scores(*with_baseline(model, dataset, folds, outputs, scoring))
        differences = {name: (scores[name] - score).estimate(groups) for name, score in reference.items()}
        contenders.append(
            Contender(
                **_describe_candidate(candidate),
                metrics={name: score.estimate(groups) for name, score in scores.items()},
                differences=differences,
                verdict=verdict_on(differences.get("skill")) if contenders else "reference",
                size=_mean_size([result.size for result in fold_results if result.size]),
                seconds=float(np.mean([result.seconds for result in fold_results])),
            )
        )
        reference = reference or scores
    return contenders


def _fit_fold(dataset: Dataset, pair: tuple[Candidate, Fold]) -> _FoldResult:
    from plaintree.assess.baselines import baseline_outputs  # Here, so that serving never imports scikit-learn.

    candidate, fold = pair
    train, x, start = dataset.subset(fold.train), dataset.x[fold.test], time.thread_time()
    if isinstance(candidate, str):
        return _FoldResult(baseline_outputs(candidate, train, x), None, time.thread_time() - start)
    with limit_threads(1):
        model = candidate.refit(train)
        return _FoldResult(model.outputs(x), model.size, time.thread_time() - start)


def _describe_candidate(candidate: Candidate) -> dict[str, Any]:
    if isinstance(candidate, str):
        return {"name": candidate.replace("_", " "), "algorithm": candidate, "yardstick": True}
    params = candidate.settings.model_dump(mode="json", exclude_unset=True)
    settings = f" ({', '.join(f'{name}={value}' for name, value in params.items())})" if params else ""
    steps = [candidate.learner.name + settings, candidate.treatment, "calibration" if candidate.calibrate else None]
    return {
        "name": " + ".join(filter(None, steps)),
        "algorithm": candidate.learner.name,
        "yardstick": False,
        "params": params,
        "treatment": candidate.treatment,
        "calibrate": candidate.calibrate,
    }


def verdict_on(gain: Estimate | None) -> Literal["better", "worse", "no_clear_difference"]:
    if gain and (gain.low or 0) > 0:
        return "better"
    return "worse" if gain and (gain.high or 0) < 0 else "no_clear_difference"


def _mean_size(sizes: Sequence[Size]) -> Size | None:
    if not sizes:
        return None
    counts = {name: [getattr(size, name) for size in sizes] for name in Size.model_fields}
    return Size(**{name: round(np.mean(values)) for name, values in counts.items() if None not in values})
