"""Partial dependence is the mean of the served answers."""

import numpy as np
import pytest

from plaintree.errors import InputError
from plaintree.explain.dependence import table_dependence
from plaintree.table.table import from_records
from tests.support import UNPRUNED, answers, fit_mixed, fit_rows, mixed_rows, predictions, records

ROWS = mixed_rows(200, seed=1)


@pytest.mark.parametrize("feature", ["amount", "port", "size"])
@pytest.mark.parametrize("algorithm", ["cart", "forest"])
def test_each_point_is_the_mean_answer_with_that_value(algorithm, feature):
    model = fit_mixed(ROWS, "grade", algorithm=algorithm, params={"n_trees": 5} if algorithm == "forest" else UNPRUNED)
    curve = table_dependence(model, feature, from_records(ROWS), points=6)
    assert curve.points[-1].value is None
    assert sum(point.share for point in curve.points) == pytest.approx(1)
    for point in curve.points:
        served = answers(model, [row | {feature: point.value} for row in ROWS])
        expected = [np.mean([answer["probabilities"][label] for answer in served]) for label in curve.outputs]
        assert point.means == pytest.approx(expected)


def test_case_weights_count_and_unreadable_rows_do_not():
    rows = records(x=[1, 2] * 20, z=[0, 0, 1, 1] * 10, w=[1, 1, 3, 3] * 10, y=[0.5, 1.5, 10.5, 11.5] * 10)
    model = fit_rows(rows, weight="w", params=UNPRUNED)
    curve = table_dependence(model, "X", from_records([*rows, rows[0] | {"z": "abc"}]), weight="w")
    assert [(point.value, point.means) for point in curve.points] == [(1, [8.0]), (2, [9.0])]
    assert curve.rows == 40


def test_dates_are_named_as_in_rules():
    rows = records(day=[f"2026-03-{day:02}" for day in range(1, 29)], y=np.arange(28) + 0.5)
    model = fit_rows(rows, params=UNPRUNED)
    points = table_dependence(model, "date of day", from_records(rows)).points
    assert [point.value for point in points] == [row["day"] for row in rows]
    assert np.mean([point.means for point in points]) == pytest.approx(np.mean(predictions(model, rows)), abs=1)


def test_an_unknown_feature_is_refused_with_the_known_ones():
    with pytest.raises(InputError, match=r"no feature .*amount"):
        table_dependence(fit_mixed(ROWS, "score"), "amuont", from_records(ROWS))
