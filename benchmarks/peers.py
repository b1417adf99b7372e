"""The peers' trees and forests, with settings that match ours. Each function returns the call that fits."""

import os
from functools import partial

import lightgbm
import ydf
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

TASKS = ("classification", "regression")
TREE = {"max_depth": 10, "min_samples_split": 14, "min_samples_leaf": 7}
FOREST = {"n_trees": 100, "max_depth": 16, "min_samples_leaf": 5, "features_per_split": 5}
"""YDF's defaults, but for the number of trees."""

ydf.verbose(0)


def as_columns(x):
    return {f"x{i}": column for i, column in enumerate(x.T.copy())}


def sklearn_tree(task, x, y):
    return partial((DecisionTreeRegressor if task == "regression" else DecisionTreeClassifier)(**TREE).fit, x, y)


def sklearn_forest(task, x, y):
    forest = (RandomForestRegressor if task == "regression" else RandomForestClassifier)(
        FOREST["n_trees"],
        max_depth=FOREST["max_depth"],
        min_samples_leaf=FOREST["min_samples_leaf"],
        max_features=FOREST["features_per_split"],
        n_jobs=-1,
    )
    return partial(forest.fit, x, y)


def _ydf(learner, task, x, y, ours, **settings):
    made = learner(
        label="y",
        task=ydf.Task[task.upper()],
        max_depth=ours["max_depth"] + 1,  # YDF counts the root.
        min_examples=ours["min_samples_leaf"],
        num_threads=os.cpu_count(),
        **settings,
    )
    return partial(made.train, as_columns(x) | {"y": y})


def ydf_tree(task, x, y):
    return _ydf(ydf.CartLearner, task, x, y, TREE, validation_ratio=0.0, sorting_strategy="PRESORT")


def ydf_forest(task, x, y):
    counts = {"num_trees": FOREST["n_trees"], "num_candidate_attributes": FOREST["features_per_split"]}
    return _ydf(ydf.RandomForestLearner, task, x, y, FOREST, compute_oob_performances=False, **counts)


def lightgbm_tree(task, x, y):
    """Binned, so not exact."""
    settings = {
        "objective": "regression" if task == "regression" else "binary",
        "max_depth": TREE["max_depth"],
        "num_leaves": 2 ** TREE["max_depth"],
        "min_data_in_leaf": TREE["min_samples_leaf"],
        "verbose": -1,
    }
    return lambda: lightgbm.train(settings, lightgbm.Dataset(x, y), num_boost_round=1)
