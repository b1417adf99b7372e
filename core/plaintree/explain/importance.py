"""Gain importance (mean decrease in impurity): each feature's share of the gain of all splits and terms."""

import numpy as np
from pydantic import BaseModel, Field

from plaintree.model.model import Model


class Importance(BaseModel):
    feature: str
    importance: float = Field(description="The feature's share of all that the splits and terms gained in training.")


def importance_shares(model: Model) -> np.ndarray:
    """One share for each feature of the schema. A surrogate counts its split's gain times its agreement.

    The two features of one line take half each, and a number takes what its special codes gained.
    """
    gains = np.zeros(len(model.schema.features))
    for tree, weight in zip(model.trees, model.tree_weights, strict=True):
        tests, terms = tree.arrays.tests, tree.arrays.terms
        seconds = np.where(terms["operator"], terms["second"], terms["feature"])
        features = np.concatenate([tests["feature"], terms["feature"], seconds])
        gains += weight * np.bincount(features, np.r_[tests["gain"], np.tile(terms["gain"] / 2, 2)], len(gains))
    gains = np.bincount(np.array(model.schema.owners, np.int64), gains, len(gains)).astype(np.float64)
    return gains / (gains.sum() or 1)


def importance(model: Model) -> list[Importance]:
    """The features that the model uses, the most important first."""
    shares = importance_shares(model)
    used = {model.schema.owners[feature] for feature in model.used_features}
    ranked = sorted(sorted(used), key=lambda feature: -shares[feature])
    return [Importance(feature=model.schema.features[feature].name, importance=shares[feature]) for feature in ranked]
