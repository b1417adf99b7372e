"""Predicting a matrix of 20 columns in the library, in millions of rows a second."""

from functools import partial

from benchmarks import peers
from benchmarks.common import in_turns, print_row, seconds, simulated
from plaintree.estimators import PlaintreeRegressor

RACES = [
    ("Tree of depth 10", 2_000_000, {"algorithm": "cart", "cp": 0} | peers.TREE, peers.sklearn_tree, peers.ydf_tree),
    ("Forest of 100 trees", 200_000, {"algorithm": "forest"} | peers.FOREST, peers.sklearn_forest, peers.ydf_forest),
]


def main():
    print_row("Model", "Plaintree", "scikit-learn", "YDF", "× the faster", "One pass over the matrix", header=True)
    training = simulated(50_000, 20, "regression")
    for title, rows, settings, sklearn, ydf in RACES:
        x, _ = simulated(rows, 20, "regression", seed=1)
        calls = [
            partial(PlaintreeRegressor(**settings).fit(*training).predict, x),
            partial(sklearn("regression", *training)().predict, x),
            partial(ydf("regression", *training)().predict, peers.as_columns(x)),
            x.max,
        ]
        times, ratios = in_turns([partial(seconds, call, repeats=1) for call in calls], rounds=9)
        *rates, one_pass = (rows / of / 1e6 for of in times)
        print_row(title, *rates, min(ratios[1:3]), one_pass)


if __name__ == "__main__":
    main()
