"""Gain importance (mean decrease in impurity): each feature's share of the gain of all splits and terms."""

import numpy as np
from pydantic import BaseModel, Field

from plaintree.model.model import Model


class Importance(BaseModel):
    feature: str
    importance: float = Field(description="The feature's share of all that the splits and terms gained in training.")


def importance_shares(model: Model) -> np.ndarray:
    """One share for each feature of the schema. A surrogate counts its split's gain times its agreement."""
    gains = np.zeros(len(model.schema.features))
    for tree, weight in zip(model.trees, model.tree_weights, strict=True):
        for records in (tree.arrays.tests, tree.arrays.terms):
            gains += weight * np.bincount(records["feature"], records["gain"], len(gains))
    return gains / (gains.sum() or 1)


def importance(model: Model) -> list[Importance]:
    """The features that the model uses, the most important first."""
    shares = importance_shares(model)
    ranked = sorted(model.used_features, key=lambda feature: -shares[feature])
    return [Importance(feature=model.schema.features[feature].name, importance=shares[feature]) for feature in ranked]
