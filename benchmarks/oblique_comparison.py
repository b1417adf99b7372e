"""The comparison of Carta and Frigau (2025): oblique trees and CART by five-fold RMSE, on real and simulated tables.

`python -m benchmarks.oblique_comparison [real] [simulation] [spectra]` runs the parts named, or all three.
"""

import sys
import time
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.stats import gmean, rankdata

from benchmarks import regression_tables
from benchmarks.common import print_row
from plaintree.explain.importance import importance
from plaintree.fitting import FitSpec, fit_dataset, fit_table
from plaintree.parallel import limit_threads
from plaintree.resampling.folds import make_folds
from plaintree.table.frames import from_frame
from plaintree.table.prepare import prepare

MOST_ROWS = 1000
PUBLISHED = "tors, as published"
PRUNED = {"size_rule": "minimum"}
"""The same pruning for all: the size with the least held-out error."""
METHODS = {name: (name, PRUNED) for name in ("tors", "woltreg", "odt", "hhcart", "butia", "co2", "cart")}
METHODS[PUBLISHED] = "tors", {"as_published": True}
RIVALS = ["odt", "cart", "hhcart", "butia", "co2"]
PAPERS_FIRSTS = [52, 32, 15, 6, 4, 0]
"""For TORS and then its rivals, on 109 tables."""

SCENARIOS = {
    "500 rows, 5 features": {},
    "100 rows": {"rows": 100},
    "2,000 rows": {"rows": 2000},
    "2 features": {"features": 2},
    "15 features": {"features": 15},
    "5 noise features": {"noise": 5},
    "30 noise features": {"noise": 30},
    "skewed features": {"skewed": True},
    "2 of them categorical": {"categorical": 2},
}
REPEATS = 3

FIRST_NM, LAST_NM = 850, 1050
"""The wavelengths of the first and last of the spectra's 100 channels."""


@dataclass
class Result:
    rmse: float
    r2: float
    leaves: float
    terms: float
    seconds: float


def spec(target, algorithm, params):
    return FitSpec(target=target, task="regression", algorithm=algorithm, params=params, validation={"folds": 0})


def cross_validate(table, target, algorithm, params):
    request = spec(target, algorithm, params)
    dataset = prepare(table, request)
    errors, sizes, start = [], [], time.process_time()
    for fold in make_folds(dataset, 5, seed=0):
        model = fit_dataset(dataset.subset(fold.train), request)
        errors.append(model.outputs(dataset.x[fold.test]) - dataset.y[fold.test])
        sizes.append((model.size.leaves, max(model.size.terms, 1)))
    squared = np.mean(np.concatenate(errors) ** 2)
    return Result(squared**0.5, 1 - squared / dataset.y.var(), *np.mean(sizes, axis=0), time.process_time() - start)


def compare(table, target):
    return {name: cross_validate(table, target, *method) for name, method in METHODS.items()}


def places(results, field):
    """For each method of the field, on how many tables it came first and second. Tied methods share a place."""
    ranks = np.array([rankdata([result[name].rmse for name in field], method="min") for result in results])
    return [f"{(own == 1).sum()} / {(own == 2).sum()}" for own in ranks.T]


def real():
    print_row("RMSE", *METHODS, header=True)
    results = []
    for name in regression_tables.TABLES:
        results.append(compare(*regression_tables.load(name, MOST_ROWS)))
        print_row(name, *(f"{result.rmse:.4g}" for result in results[-1].values()))
    print()
    print_row("First / second places", "TORS", *RIVALS, header=True)
    print_row("The paper's first places", *PAPERS_FIRSTS)
    for ours in (PUBLISHED, "tors"):
        print_row(ours, *places(results, [ours, *RIVALS]))
    print()
    print_row("Method", "First / second", "Mean R²", "Leaves", "Terms", "CPU time over cart's", header=True)
    seven = [name for name in METHODS if name != PUBLISHED]
    counts = dict(zip(seven, places(results, seven), strict=True))
    for name in METHODS:
        own = [result[name] for result in results]
        sizes = [round(gmean([getattr(of, part) for of in own])) for part in ("leaves", "terms")]
        times = gmean([result[name].seconds / result["cart"].seconds for result in results])
        print_row(name, counts.get(name, ""), f"{np.mean([of.r2 for of in own]):.3f}", *sizes, f"{times:.1f}")


def simulate(seed, rows=500, features=5, noise=0, skewed=False, categorical=0):
    """A linear target, whose features explain 90% of its variance."""
    rng = np.random.default_rng(seed)
    x = rng.lognormal(size=(features + noise, rows)) if skewed else rng.normal(size=(features + noise, rows))
    columns = {f"x{j}": column.copy() for j, column in enumerate(x)}
    for j in range(categorical):
        codes = rng.integers(4, size=rows)
        columns[f"x{j}"], x[j] = np.array(list("abcd"))[codes], rng.permutation([-1.5, -0.5, 0.5, 1.5])[codes]
    signal = (rng.uniform(0.5, 1.5, features) * rng.choice([-1, 1], features)) @ x[:features]
    return from_frame(pl.DataFrame(columns | {"y": signal + rng.normal(0, signal.std() / 3, rows)}))


def simulation():
    print_row("R²", *METHODS, header=True)
    for title, scenario in SCENARIOS.items():
        results = [compare(simulate(seed, **scenario), "y") for seed in range(REPEATS)]
        print_row(title, *(f"{np.mean([result[name].r2 for result in results]):.2f}" for name in METHODS))


def spectra():
    table, target = regression_tables.load("modeldata/meats", MOST_ROWS)
    print_row("Method", "R²", "Most important wavelengths, nm", header=True)
    for name in ("cart", "forest", "tors", "tors_forest"):
        wavelengths = np.linspace(FIRST_NM, LAST_NM, 100)
        ranked = importance(fit_table(table, spec(target, name, {})))[:6]
        named = [f"{wavelengths[int(of.feature.removeprefix('x_')) - 1]:.0f} ({of.importance:.0%})" for of in ranked]
        print_row(name, f"{cross_validate(table, target, name, {}).r2:.2f}", ", ".join(named))


def main():
    parts = {part.__name__: part for part in (real, simulation, spectra)}
    with limit_threads(1):
        compare(simulate(0, rows=100), "y")  # Compiling is not to count as fitting.
        for name in sys.argv[1:] or parts:
            parts[name]()
            print()


if __name__ == "__main__":
    main()
