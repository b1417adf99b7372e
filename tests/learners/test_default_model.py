"""Over many small random tables, the default model is as good as it says, and as a small tree."""

import numpy as np
import pytest

from plaintree.explain.page import list_page
from plaintree.fitting import FitSpec, fit_dataset
from plaintree.resampling.losses import average_outputs, squared_errors
from plaintree.table.prepare import prepare
from plaintree.table.table import from_records
from tests.support import records

CLEARLY = 0.06
"""In skill."""


def random_column(rng, count):
    """Its cells, and their ranks from 0 to 1, of which the target is a function."""
    kind = rng.choice(["uniform", "skewed", "counts", "mostly zero", "labels", "flag"])
    ranks = rng.random(count)
    if kind in ("labels", "flag", "counts"):
        n_values = 2 if kind == "flag" else rng.integers(3, 9)
        codes = (ranks * n_values).astype(int)
        cells, ranks = rng.permutation(list("abcdefgh"))[codes] if kind == "labels" else codes, (codes + 0.5) / n_values
    elif kind == "mostly zero":
        ranks = np.where(ranks < 0.6, 0, ranks)
        cells = (ranks * 500).round()
    else:
        cells = (ranks * 100).round(1) if kind == "uniform" else (np.exp(9 * ranks) * 10.0 ** rng.integers(-3, 4))
    if kind != "labels" and rng.random() < 0.2:
        gaps = rng.random(count) < 0.15
        cells, ranks = np.where(gaps, np.nan, cells), np.where(gaps, rng.random(), ranks)
    return cells, ranks


def random_signal(rng, ranks):
    a, b, c = (ranks[at % len(ranks)] for at in range(3))
    cut, other = rng.uniform(0.25, 0.75, 2)
    signals = [
        a,
        a + b - c / 2,
        a > cut,
        np.floor(a * 4),
        np.abs(a - cut) < 0.15,
        (a > cut) & (b > other),
        (a > cut) ^ (b > other),
        np.where(a > cut, b, 1 - c),
        a * b,
        np.exp(4 * a),
        np.sin(9 * a),
        (a > 0.92) * 3 + b,
        np.zeros(len(a)),
    ]
    signal = signals[rng.integers(len(signals))].astype(float)
    return (signal - signal.mean()) / (signal.std() or 1)


def random_table(seed):
    rng = np.random.default_rng(seed)
    count = rng.choice([40, 80, 150, 300, 600])
    cells, ranks = zip(*(random_column(rng, count) for _ in range(rng.integers(1, 7))), strict=True)
    y = random_signal(rng, ranks) + rng.choice([0, 0.1, 0.5, 1]) * rng.normal(size=count)
    y += 1e-3 * rng.normal(size=count) * (np.ptp(y) == 0)
    if n_classes := rng.choice([0, 0, 2, 2, 3, 4]):
        cuts = np.quantile(y, [rng.uniform(0.5, 0.9)] if n_classes == 2 else np.arange(1, n_classes) / n_classes)
        codes = np.searchsorted(cuts, y) if y.max() > cuts[0] else y == y.max()
        y = np.array(list("wxyz"))[codes.astype(int)]
    elif rng.random() < 0.3:
        y = np.exp(y / 2)
    task = "classification" if n_classes else "regression"
    return from_records(records(**{f"x{at}": own for at, own in enumerate(cells)}, y=y)), task


def training_skill(model, dataset):
    errors, spread = (
        squared_errors(dataset, own).sum() for own in (model.outputs(dataset.x), average_outputs(dataset))
    )
    return 1 - errors / spread


def skills(seed):
    """The default model's on its training rows, the one that it reports, and a small tree's on its training rows."""
    table, task = random_table(seed)
    default = FitSpec(target="y", task=task, extreme_targets="keep", validation={"folds": 3})
    tree = FitSpec(target="y", task=task, algorithm="cart", params={"max_depth": 3}, validation={"folds": 0})
    dataset = prepare(table, default)
    model = fit_dataset(dataset, default)
    assert "worse_than_folds" not in [warning.code for warning in model.warnings]
    assert all(len(line.knots) + len(line.groups) <= 6 for line in list_page(model).lines)
    return training_skill(model, dataset), model.metrics.skill, training_skill(fit_dataset(dataset, tree), dataset)


@pytest.mark.parametrize("first", range(0, 60, 10))
def test_it_is_never_clearly_worse_than_it_reports_or_than_a_small_tree(first):
    for seed in range(first, first + 10):
        own, reported, small_tree = skills(seed)
        assert own > max(reported, small_tree) - CLEARLY, f"seed {seed}"
