import numpy as np

from tests.support import fit_rows, records


def codes(model):
    return {warning.code for warning in model.warnings}


def test_an_oversampled_table_of_noise_shows_no_skill():
    rng = np.random.default_rng(0)
    rows = records(**{name: rng.normal(size=400) for name in "abc"}, y=rng.random(400) < 0.1)
    rows += [row for row in rows if row["y"]] * 8
    honest = fit_rows(rows, validation={"folds": 5})
    assert codes(honest) == {"copied_rows", "no_skill"}
    assert honest.metrics.scheme.endswith("keeping each set of identical rows together")
    assert fit_rows(rows, validation={"folds": 5, "auto_group": False}).metrics.auc > honest.metrics.auc + 0.2


def test_rows_that_are_alike_by_chance_stay_separate():
    rng = np.random.default_rng(0)
    rows = records(**{name: rng.integers(0, 8, 2000) for name in "abcd"}, y=rng.random(2000))
    assert "copied_rows" not in codes(fit_rows(rows))
