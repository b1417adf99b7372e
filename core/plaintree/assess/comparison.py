"""Several ways to fit, scored on the same folds."""

import time
from collections.abc import Sequence
from functools import partial
from itertools import islice, product
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from pydantic import Field

from plaintree.arrays import Floats
from plaintree.assess.estimates import Measured
from plaintree.assess.recipe import Recipe
from plaintree.assess.scores import Focus, all_scores
from plaintree.assess.validation import beside_the_average, tested_rows
from plaintree.model.assessment import Estimate, Record
from plaintree.model.model import Model, Size
from plaintree.parallel import limit_threads, parallel_map
from plaintree.progress import Progress, tracked
from plaintree.resampling.folds import Fold
from plaintree.resampling.rebalancing import Treatment
from plaintree.table.dataset import Dataset

Yardstick: TypeAlias = Literal["linear", "naive_bayes", "nearest_neighbours", "partial_least_squares"]
Entrant: TypeAlias = Recipe | Yardstick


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


class _Trial(NamedTuple):
    outputs: Floats
    size: Size | None
    seconds: float


def compare(
    model: Model,
    dataset: Dataset,
    entrants: Sequence[Entrant],
    folds: Sequence[Fold],
    focus: Focus,
    progress: Progress,
) -> list[Contender]:
    """The first entrant is the one that gave `model`."""
    pairs = list(product(entrants, folds))
    results = tracked(parallel_map(partial(_try, dataset), pairs, dataset.x.size), len(pairs), progress, "comparing")
    groups = None if dataset.groups is None else dataset.groups[tested_rows(folds)]
    contenders: list[Contender] = []
    reference: dict[str, Measured] = {}
    for entrant in entrants:
        trials = list(islice(results, len(folds)))
        outputs = np.concatenate([trial.outputs for trial in trials])
        scores = all_scores(*beside_the_average(model, dataset, folds, outputs, focus))
        differences = {name: (scores[name] - of).estimate(groups) for name, of in reference.items()}
        contenders.append(
            Contender(
                **_identity(entrant),
                metrics={name: score.estimate(groups) for name, score in scores.items()},
                differences=differences,
                verdict=_verdict(differences.get("skill")) if contenders else "reference",
                size=_mean_size([trial.size for trial in trials if trial.size]),
                seconds=float(np.mean([trial.seconds for trial in trials])),
            )
        )
        reference = reference or scores
    return contenders


def _try(dataset: Dataset, pair: tuple[Entrant, Fold]) -> _Trial:
    from plaintree.assess.yardsticks import yardstick_outputs  # Here, so that serving never imports scikit-learn.

    entrant, fold = pair
    train, x, start = dataset.subset(fold.train), dataset.x[fold.test], time.thread_time()
    if isinstance(entrant, str):
        return _Trial(yardstick_outputs(entrant, train, x), None, time.thread_time() - start)
    with limit_threads(1):
        model = entrant.refit(train)
        return _Trial(model.outputs(x), model.size, time.thread_time() - start)


def _identity(entrant: Entrant) -> dict[str, Any]:
    if isinstance(entrant, str):
        return {"name": entrant.replace("_", " "), "algorithm": entrant, "yardstick": True}
    params = entrant.settings.model_dump(mode="json", exclude_unset=True)
    settings = f" ({', '.join(f'{name}={value}' for name, value in params.items())})" if params else ""
    steps = [entrant.learner.name + settings, entrant.treatment, "calibration" if entrant.calibrate else None]
    return {
        "name": " + ".join(filter(None, steps)),
        "algorithm": entrant.learner.name,
        "yardstick": False,
        "params": params,
        "treatment": entrant.treatment,
        "calibrate": entrant.calibrate,
    }


def _verdict(gain: Estimate | None) -> Literal["better", "worse", "no_clear_difference"]:
    if gain and (gain.low or 0) > 0:
        return "better"
    return "worse" if gain and (gain.high or 0) < 0 else "no_clear_difference"


def _mean_size(sizes: Sequence[Size]) -> Size | None:
    if not sizes:
        return None
    return Size(**{name: round(np.mean([getattr(size, name) for size in sizes])) for name in Size.model_fields})
