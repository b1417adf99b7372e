"""Bootstrap refits of a model, and how stable its features, splits and predictions are across them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
from pydantic import Field

from plaintree.arrays import Flags, Floats, Ints
from plaintree.assess.metrics import confusion_matrix
from plaintree.assess.pipeline import Pipeline
from plaintree.errors import InputError
from plaintree.model.assessment import Record
from plaintree.model.layout import ALONE
from plaintree.model.model import Model
from plaintree.model.node import ObliqueSplit, read_splits
from plaintree.parallel import parallel_map
from plaintree.progress import Progress, tracked
from plaintree.resampling.folds import Fold, sampling_units
from plaintree.table.dataset import Dataset

PROBE_CELLS = 5000
STABLE_AGREEMENT = 0.8
MAX_SPLITS = 200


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


def bootstrap(
    dataset: Dataset, pipeline: Pipeline, time_fold: Fold | None, count: int, progress: Progress
) -> list[Refit]:
    """Refit on stratified resamples of rows or groups, scored out of bag or on the test rows of `time_fold`."""
    candidates = time_fold.test if time_fold else np.arange(dataset.n_rows)
    probes = np.random.default_rng(pipeline.seed).permutation(candidates)
    probes = probes[: max(200, PROBE_CELLS // dataset.schema.target.n_outputs)]
    seeds = np.random.SeedSequence(pipeline.seed).generate_state(count).tolist()
    results = parallel_map(partial(_refit, dataset, pipeline, time_fold, probes), seeds, dataset.x.size)
    refits = [refit for refit in tracked(results, count, progress, "refitting on resamples") if refit.tested]
    if len(refits) < count / 2:
        raise InputError("The table has too few rows or groups for a resample to leave some out. Add rows.")
    return refits


def split_features(model: Model, node: int) -> set[int]:
    """Those of the primary split at a node of the first tree."""
    tests = read_splits(model.trees[0], node)[:1]
    return {part.feature for test in tests for part in (test.terms if isinstance(test, ObliqueSplit) else [test])}


def deciding_features(model: Model) -> set[int]:
    features: set[int] = set()
    for tree in model.trees:
        splits, terms = tree.arrays.tests[tree.nodes["first_test"][~tree.is_leaf]], tree.arrays.terms
        features.update(splits["feature"][splits["n_terms"] == 0].tolist(), terms["feature"].tolist())
        features.update(terms["second"][terms["operator"] != ALONE].tolist())
    return features


def _refit(dataset: Dataset, pipeline: Pipeline, time_fold: Fold | None, probes: Ints, seed: int) -> Refit:
    pool = time_fold.train if time_fold else np.arange(dataset.n_rows)
    unit_ids, strata = sampling_units(dataset.subset(pool, features=False))
    copies = _stratified_counts(strata, np.random.default_rng(seed))[unit_ids]
    # Copies of a row form a group, or the learner's own folds would reward memorising.
    sample = replace(dataset.subset(pool.repeat(copies)), groups=unit_ids.repeat(copies))
    model, tested = replace(pipeline, seed=seed).refit(sample), time_fold.test if time_fold else pool[copies == 0]
    target = dataset.schema.target
    outputs = np.full((dataset.n_rows, target.n_outputs), np.nan)
    outputs[tested] = model.outputs(dataset.x[tested])
    decisions, truth = model.decide(outputs), dataset.subset(tested, features=False)
    return Refit(
        features=deciding_features(model),
        first_features=split_features(model, 0),
        tested=len(tested),
        confusion=confusion_matrix(truth, decisions[tested]) if target.kind == "classes" else None,
        outputs=outputs[probes],
        decisions=decisions[probes],
    )


def _stratified_counts(strata: Ints, rng: np.random.Generator) -> Ints:
    """How often each unit is drawn, when every stratum keeps its size."""
    members = (np.flatnonzero(strata == stratum) for stratum in np.unique(strata))
    return np.bincount(np.concatenate([rng.choice(units, len(units)) for units in members]), minlength=len(strata))


class FeatureStability(Record):
    feature: str
    in_model: bool
    share: float = Field(description="The share of refits that have it in a split or a term.")
    first_share: float = Field(description="The share of refits whose first split has it.")


class SplitStability(Record):
    node: int = Field(description="The id of the node in the tree's listing.")
    features: list[str]
    share: float = Field(description="The share of refits that use all these features.")


class Stability(Record):
    verdict: Literal["stable", "unstable"]
    message: str
    resamples: int
    agreement: float = Field(description="The correlation to expect between two refits' predictions for new rows.")
    prediction_sd: float = Field(
        description="The typical standard deviation of one row's predicted number or probability over the refits."
    )
    changed_share: float | None = Field(description="For classes, how often two refits predict different ones.")
    features: list[FeatureStability] = Field(description="The most frequent first.")
    splits: list[SplitStability] = Field(description="Of a single tree, from the root, up to 200.")


def stability(model: Model, refits: Sequence[Refit]) -> Stability:
    outputs = np.stack([refit.outputs for refit in refits])
    repeated = np.count_nonzero(~np.isnan(outputs[:, :, 0]), axis=0) > 1
    if not repeated.any():
        raise InputError("No row was left out of two resamples. Ask for more `resamples`.")
    outputs = outputs[:, repeated]
    within, total = np.nanvar(outputs, axis=0, ddof=1).mean(axis=0), np.nanvar(outputs, axis=(0, 1))
    varies = (np.nanmax(outputs, axis=(0, 1)) > np.nanmin(outputs, axis=(0, 1))) & (total > 0)
    noise = np.divide(within, total, out=np.zeros_like(within), where=varies)
    is_number = model.schema.target.kind == "numbers"
    agreement = max(0.0, 1 - float(np.average(noise, weights=None if is_number or not total.any() else total)))
    stable = agreement >= STABLE_AGREEMENT
    return Stability(
        verdict="stable" if stable else "unstable",
        message=f"Two refits on slightly different rows give predictions that correlate {agreement:.2f}. "
        + ("The model owes little to chance." if stable else "Much of it is chance: add rows, or fit a smaller model."),
        resamples=len(refits),
        agreement=agreement,
        prediction_sd=np.sqrt(within.mean()),
        changed_share=None if is_number else _changed_share(refits, ~np.isnan(outputs[:, :, 0]), repeated),
        features=_features(model, refits),
        splits=_splits(model, refits) if len(model.trees) == 1 else [],
    )


def _changed_share(refits: Sequence[Refit], left_out: Flags, repeated: Flags) -> float:
    decisions: Floats = np.stack([refit.decisions[repeated] for refit in refits])
    changed = pairs = 0.0
    for index in range(1, len(refits)):
        both = left_out[:index] & left_out[index]
        changed += (decisions[:index] != decisions[index]).mean(axis=2)[both].sum()
        pairs += both.sum()
    return changed / pairs


def _features(model: Model, refits: Sequence[Refit]) -> list[FeatureStability]:
    in_model, count = deciding_features(model), len(refits)
    anywhere = Counter(feature for refit in refits for feature in refit.features)
    first = Counter(feature for refit in refits for feature in refit.first_features)
    return [
        FeatureStability(
            feature=model.schema.features[feature].name,
            in_model=feature in in_model,
            share=anywhere[feature] / count,
            first_share=first[feature] / count,
        )
        for feature in sorted(in_model | anywhere.keys(), key=lambda index: (-anywhere[index], -first[index], index))
    ]


def _splits(model: Model, refits: Sequence[Refit]) -> list[SplitStability]:
    splits = []
    for node in np.flatnonzero(~model.only_tree.is_leaf)[:MAX_SPLITS].tolist():
        used = split_features(model, node)
        names = [model.schema.features[feature].name for feature in sorted(used)]
        share = sum(used <= refit.features for refit in refits) / len(refits)
        splits.append(SplitStability(node=node, features=names, share=share))
    return splits
