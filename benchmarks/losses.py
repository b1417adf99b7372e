"""Skill and processor time under each loss, beside LightGBM and scikit-learn's tree. It needs the extra `peers`."""

import time
from collections import defaultdict

import lightgbm
import numpy as np
from sklearn.metrics import make_scorer, mean_pinball_loss, mean_poisson_deviance
from sklearn.model_selection import GridSearchCV
from sklearn.tree import DecisionTreeRegressor

from benchmarks.common import print_row
from benchmarks.regression_tables import load
from plaintree.fitting import FitSpec, make_plan
from plaintree.parallel import limit_threads
from plaintree.resampling.folds import make_folds
from plaintree.resampling.losses import best_constant, row_losses
from plaintree.table.prepare import prepare

AMOUNTS = [
    *("AER/CPS1985", "carData/SLID", "DAAG/nsw74psid1", "Ecdat/Computers", "ggplot2/diamonds", "ISLR/Auto"),
    *("ISLR/College", "modeldata/concrete", "modeldata/Sacramento", "mosaicData/SaratogaHouses"),
]
COUNTS = ["AER/NMES1988", "Ecdat/Workinghours", "datasets/airquality", "ISLR/Credit", "MASS/cpus"]
CASES = {
    "absolute": ({"loss": "absolute"}, AMOUNTS),
    "quantile 0.9": ({"quantile": 0.9}, AMOUNTS),
    "poisson": ({"loss": "poisson"}, COUNTS),
}
FOLDS, MOST_ROWS = 3, 5000


def with_lightgbm(train, x):
    level = train.schema.target.level
    params = {"objective": "quantile", "alpha": level} if level else {"objective": "poisson"}
    labels = [at for at, feature in enumerate(train.schema.features) if feature.kind == "category"]
    table = lightgbm.Dataset(train.x, train.y[:, 0], categorical_feature=labels)
    return lightgbm.train(params | {"learning_rate": 0.05, "num_threads": 1, "verbose": -1}, table, 300).predict(x)


def with_scikit_learn(train, x):
    """It has no tree for a quantile other than the median."""
    level = train.schema.target.level
    if level not in (None, 0.5):
        return None
    tree = DecisionTreeRegressor(criterion="absolute_error" if level else "poisson", min_samples_leaf=7, random_state=0)
    scoring = make_scorer(mean_pinball_loss if level else mean_poisson_deviance, greater_is_better=False)
    search = GridSearchCV(tree, {"max_leaf_nodes": [4, 16, 64, 256]}, scoring=scoring, cv=3)
    return search.fit(np.nan_to_num(train.x, nan=-1e9), train.y[:, 0]).predict(np.nan_to_num(x, nan=-1e9))


def measure(name, fields):
    """For each contender: its skill, the share of rows above its answer, and the seconds of one fit."""
    table, target = load(name, MOST_ROWS)
    spec = FitSpec(target=target, extreme_targets="keep", validation={"folds": 0}, **fields)
    dataset = make_plan(prepare(table, spec), spec).dataset
    contenders = {"LightGBM": with_lightgbm, "scikit-learn's tree": with_scikit_learn}
    for algorithm in ("auto", "cart", "boosting"):
        pipeline = spec.model_copy(update={"algorithm": algorithm}).pipeline(dataset, 0)
        contenders[algorithm] = lambda train, x, pipeline=pipeline: pipeline.refit(train).outputs(x)[:, 0]
    parts = [(dataset.subset(fold.train), dataset.subset(fold.test)) for fold in make_folds(dataset, FOLDS, 0)]
    baseline = sum(row_losses(test, best_constant(train)).sum() for train, test in parts)
    for contender, predict in contenders.items():
        loss, above, seconds = 0.0, 0, []
        for train, test in parts:
            start = time.process_time()
            if (found := predict(train, test.x)) is not None:
                seconds.append(time.process_time() - start)
                loss, above = loss + row_losses(test, found[:, None]).sum(), above + (test.y[:, 0] > found).sum()
        if seconds:
            yield contender, (1 - loss / baseline, above / dataset.n_rows, np.median(seconds))


if __name__ == "__main__":
    print_row("Loss", "Learner", "Mean skill", "Rows above the answer", "Seconds for one fit", header=True)
    for loss, (fields, names) in CASES.items():
        results = defaultdict(list)
        for name in names:
            with limit_threads(1):
                for contender, figures in measure(name, fields):
                    results[contender].append(figures)
        for contender, figures in results.items():
            skill, above, seconds = np.mean(figures, axis=0)
            print_row(loss, contender, f"{skill:.3f}", f"{above:.1%}", f"{seconds:.2f}")
