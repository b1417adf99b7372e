"""One exact tree on 500,000 × 20, depth 10, at least 7 rows a leaf, without validation."""

from functools import partial

from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from benchmarks.common import as_frame, fit_frame, print_row, seconds, simulated

LIMITS = {"max_depth": 10, "min_samples_split": 20, "min_samples_leaf": 7}


def main():
    print_row("Task", "Surrogates", "Plaintree, s", "scikit-learn, s", "Ratio", header=True)
    for task, peer in (("classification", DecisionTreeClassifier), ("regression", DecisionTreeRegressor)):
        x, y = simulated(500_000, 20, task)
        theirs = seconds(partial(peer(**LIMITS).fit, x, y), repeats=1)
        for surrogates in (0, 5):
            ours = seconds(partial(fit_frame, as_frame(x, y), "cart", cp=0, surrogates=surrogates, **LIMITS))
            print_row(task, surrogates, ours, theirs, theirs / ours)


if __name__ == "__main__":
    main()
