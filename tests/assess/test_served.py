"""The report describes the model that is served, and the document holds no training row."""

import gzip
import json
from dataclasses import replace

import numpy as np
import pytest

from plaintree.assess.diagnostics import check_size
from plaintree.learners.cart import CART, fit_cart
from plaintree.learners.registry import LEARNERS
from plaintree.model.document import from_json, to_json
from tests.formats.write import FOLDER
from tests.support import UNPRUNED, fit_mixed, fit_rows, mixed_rows, predictions, records


def fit_with_final_leaves(monkeypatch, leaves):
    """Four clean steps, with a learner that fails only in its last fit."""

    def fit(dataset, settings, run):
        return fit_cart(dataset, settings.model_copy(update={"max_leaves": leaves if run.reporting else None}), run)

    monkeypatch.setitem(LEARNERS, "cart", replace(CART, fit=fit))
    rows = records(x=np.arange(200), y=np.repeat(list("ABCD"), 50))
    model = fit_rows(rows, validation={"folds": 5})
    return model, np.mean([got == row["y"] for got, row in zip(predictions(model, rows), rows, strict=True)])


def test_a_constant_is_reported_as_one(monkeypatch):
    metrics = fit_with_final_leaves(monkeypatch, 1)[0].metrics
    assert (metrics.auc, metrics.skill, metrics.accuracy) == (0.5, 0, metrics.baseline.accuracy)


@pytest.mark.parametrize("leaves", [2, 3, 4])
def test_a_model_is_never_reported_better_than_it_is_on_its_own_rows(monkeypatch, leaves):
    model, right = fit_with_final_leaves(monkeypatch, leaves)
    assert model.metrics.accuracy == pytest.approx(right, abs=0.02)
    assert ("worse_than_folds" in [notice.code for notice in model.warnings]) == (leaves < 4)


@pytest.mark.parametrize("algorithm", ["cart", "ctree", "boosting"])
@pytest.mark.parametrize("validation", [{"folds": 2}, {"holdout": 0.1}])
def test_a_document_holds_no_target(algorithm, validation):
    rows, params = mixed_rows(300, 0), {"n_trees": 10} if algorithm == "boosting" else {}
    model = fit_mixed(rows, "score", algorithm=algorithm, params=params, validation=validation)
    text = to_json(model).decode()
    assert not [row for row in rows if repr(row["score"])[:10] in text]
    points = model.assessment.residuals.points
    assert sum(point.rows for point in points) == model.metrics.rows
    errors = [point.rows * ((point.actual - point.predicted) ** 2 + point.spread**2) for point in points]
    assert (sum(errors) / model.metrics.rows) ** 0.5 == pytest.approx(model.metrics.rmse)


@pytest.mark.parametrize("path", sorted((FOLDER / "1").glob("*.json.gz")), ids=lambda path: path.name)
def test_a_document_of_format_1_is_saved_as_it_came(path):
    stored = gzip.decompress(path.read_bytes())
    assert json.loads(to_json(from_json(stored))) == json.loads(stored)


@pytest.mark.parametrize(("algorithm", "setting"), [("cart", "min_samples_leaf"), ("auto", "max_leaves")])
def test_thin_rules_name_a_setting_that_the_learner_has(algorithm, setting):
    (notice,) = check_size(fit_mixed(mixed_rows(60, 0), "score", params=UNPRUNED), LEARNERS[algorithm].settings())
    assert f"`{setting}`" in notice.message
