"""One `tors` tree on 100,000 × 20 to depth 8, beside the same procedure with `LinearSVC` at each node.

Both go from arrays to a tree, on one thread.
"""

import warnings
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVC

from benchmarks.common import as_frame, print_row, seconds, simulated
from plaintree.learners.common.base import Run
from plaintree.learners.oblique.tors import TORS, TorsSettings
from plaintree.parallel import limit_threads
from plaintree.table.frames import from_frame
from plaintree.table.prepare import prepare
from plaintree.table.spec import DataSpec

DEPTH = 8


def with_linear_svc(x, y, loss, depth=DEPTH):
    """The published procedure without its deviance stop. Returns the leaves' squared error."""
    error = len(y) * y.var()
    if not depth or len(y) < 5:
        return error
    centred, deviations = x - x.mean(axis=0), y - y.mean()
    spreads = np.sqrt(np.einsum("ij,ij->j", centred, centred) / (len(y) - 1))
    best = np.argsort(-np.abs(deviations @ centred) / spreads)[:2]
    features = centred[:, best] / spreads[best]
    svm = LinearSVC(loss=loss, random_state=0).fit(features, y > np.median(y), np.abs(deviations) / y.std(ddof=1))
    high = svm.predict(features)
    if not 2 <= high.sum() <= len(y) - 2:
        return error
    return sum(with_linear_svc(x[side], y[side], loss, depth - 1) for side in (high, ~high))


def main():
    warnings.simplefilter("ignore", ConvergenceWarning)
    x, y = simulated(100_000, 20, "regression")
    dataset, total = prepare(from_frame(as_frame(x, y)), DataSpec(target="y")), len(y) * y.var()
    settings = {"as_published": {"as_published": True, "min_deviance": 0}, "defaults, unpruned": {"prune": False}}
    print_row("LinearSVC loss", "s", "Training R²", "tors", "s", "Training R²", "Ratio", header=True)
    with limit_threads(1):
        ours = {}
        for title, params in settings.items():
            fit = partial(TORS.train, dataset, TorsSettings(max_depth=DEPTH, **params), Run())
            fitted = fit().outputs(x)[:, 0]
            ours[title] = seconds(fit), 1 - ((y - fitted) ** 2).sum() / total
        # The hinge is the procedure's loss. The squared hinge is LinearSVC's default, and has a faster solver.
        for loss in ("hinge", "squared_hinge"):
            errors = []
            theirs = seconds(lambda loss=loss, errors=errors: errors.append(with_linear_svc(x, y, loss)), repeats=2)
            for title, (time, r2) in ours.items():
                print_row(loss, theirs, 1 - errors[0] / total, title, time, r2, theirs / time)


if __name__ == "__main__":
    main()
