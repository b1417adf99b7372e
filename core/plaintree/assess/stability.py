"""How much of a model comes back when it is refitted on slightly different rows."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from plaintree.arrays import Flags, Floats
from plaintree.assess.bootstrap import Refit, deciding_features, split_features
from plaintree.errors import InputError
from plaintree.model.assessment import Record
from plaintree.model.model import Model

STABLE_AGREEMENT = 0.8
MOST_SPLITS = 200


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
    own, count = deciding_features(model), len(refits)
    anywhere = Counter(feature for refit in refits for feature in refit.features)
    first = Counter(feature for refit in refits for feature in refit.first_features)
    return [
        FeatureStability(
            feature=model.schema.features[feature].name,
            in_model=feature in own,
            share=anywhere[feature] / count,
            first_share=first[feature] / count,
        )
        for feature in sorted(own | anywhere.keys(), key=lambda of: (-anywhere[of], -first[of], of))
    ]


def _splits(model: Model, refits: Sequence[Refit]) -> list[SplitStability]:
    splits = []
    for node in np.flatnonzero(~model.only_tree.is_leaf)[:MOST_SPLITS].tolist():
        used = split_features(model, node)
        names = [model.schema.features[feature].name for feature in sorted(used)]
        share = sum(used <= refit.features for refit in refits) / len(refits)
        splits.append(SplitStability(node=node, features=names, share=share))
    return splits
