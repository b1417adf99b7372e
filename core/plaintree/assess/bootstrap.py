"""Refitting a model on resamples of its table."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from plaintree.arrays import Floats, Ints
from plaintree.assess.recipe import Recipe
from plaintree.assess.scores import count_confusion
from plaintree.errors import InputError
from plaintree.model.model import Model
from plaintree.model.node import ObliqueSplit, read_splits
from plaintree.parallel import parallel_map
from plaintree.progress import Progress, tracked
from plaintree.resampling.folds import Fold, sampling_units
from plaintree.table.dataset import Dataset

PROBE_CELLS = 5000


@dataclass(frozen=True, eq=False)
class Refit:
    """What is kept of one refit."""

    features: set[int]
    """Those in a split or a term. A surrogate does not count."""
    first_features: set[int]
    tested: int
    confusion: Floats | None
    outputs: Floats
    """For the probe rows, which are the same in every refit; NaN for those that it trained on."""
    decisions: Floats


def bootstrap(dataset: Dataset, recipe: Recipe, in_time: Fold | None, count: int, progress: Progress) -> list[Refit]:
    """Stratified draws of rows or groups, scored out of bag. In time, draws of earlier rows are scored on the later."""
    candidates = in_time.test if in_time else np.arange(dataset.n_rows)
    probes = np.random.default_rng(recipe.seed).permutation(candidates)
    probes = probes[: max(200, PROBE_CELLS // dataset.schema.target.n_outputs)]
    seeds = np.random.SeedSequence(recipe.seed).generate_state(count).tolist()
    results = parallel_map(partial(_refit, dataset, recipe, in_time, probes), seeds, dataset.x.size)
    done = [refit for refit in tracked(results, count, progress, "refitting on resamples") if refit.tested]
    if len(done) < count / 2:
        raise InputError("The table has too few rows or groups for a resample to leave some out. Add rows.")
    return done


def split_features(model: Model, node: int, tree: int = 0) -> set[int]:
    return {
        of.feature
        for test in read_splits(model.trees[tree], node)[:1]
        for of in (test.terms if isinstance(test, ObliqueSplit) else [test])
    }


def deciding_features(model: Model) -> set[int]:
    found: set[int] = set()
    for tree in model.trees:
        splits = tree.arrays.tests[tree.nodes["first_test"][~tree.is_leaf]]
        found.update(splits["feature"][splits["n_terms"] == 0].tolist(), tree.arrays.terms["feature"].tolist())
    return found


def _refit(dataset: Dataset, recipe: Recipe, in_time: Fold | None, probes: Ints, seed: int) -> Refit:
    pool = in_time.train if in_time else np.arange(dataset.n_rows)
    unit_of, strata = sampling_units(dataset.subset(pool, features=False))
    copies = _draw(strata, np.random.default_rng(seed))[unit_of]
    # Copies of a row form a group, or the learner's own folds would reward memorising.
    sample = replace(dataset.subset(pool.repeat(copies)), groups=unit_of.repeat(copies))
    model, tested = replace(recipe, seed=seed).refit(sample), in_time.test if in_time else pool[copies == 0]
    target = dataset.schema.target
    outputs = np.full((dataset.n_rows, target.n_outputs), np.nan)
    outputs[tested] = model.outputs(dataset.x[tested])
    decisions, truth = model.decide(outputs), dataset.subset(tested, features=False)
    return Refit(
        features=deciding_features(model),
        first_features=split_features(model, 0),
        tested=len(tested),
        confusion=count_confusion(truth, decisions[tested]) if target.kind == "classes" else None,
        outputs=outputs[probes],
        decisions=decisions[probes],
    )


def _draw(strata: Ints, rng: np.random.Generator) -> Ints:
    """How often each unit is drawn, when every stratum keeps its size."""
    members = (np.flatnonzero(strata == stratum) for stratum in np.unique(strata))
    return np.bincount(np.concatenate([rng.choice(units, len(units)) for units in members]), minlength=len(strata))
