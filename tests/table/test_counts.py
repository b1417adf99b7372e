import numpy as np
import pytest

from plaintree.errors import InputError
from plaintree.table import counts
from plaintree.table.table import from_records
from tests.support import answers, fit_rows
from tests.table.test_prepare import fit, table

RATES = {("city", "full"): 0.4, ("city", "basic"): 0.2, ("rural", "full"): 0.1, ("rural", "basic"): 0.02}


def cells(name="n", size=500):
    return [
        {"area": area, "cover": cover, "y": y, name: round(size * share)}
        for (area, cover), rate in RATES.items()
        for y, share in (("yes", rate), ("no", 1 - rate))
    ]


def codes(data):
    return [notice.code for notice in data.notices]


def test_a_table_of_counts_fits_like_its_rows():
    counted = fit_rows(cells(), weight="n", validation={"folds": 3})
    spelt_out = fit_rows([row for row in cells() for _ in range(row["n"])], ignore=["n"], validation={"folds": 3})
    assert counted.metrics == spelt_out.metrics
    assert answers(counted, cells()) == answers(spelt_out, cells())
    city = answers(counted, cells())[0]
    assert (city["probabilities"]["yes"], city["support"]) == (pytest.approx(0.4), 500)
    assert "`weight` 'n' looks like a count" in counted.warnings[0].message


@pytest.mark.parametrize(
    ("name", "stated", "rows"),
    [("w", None, 2000), ("Freq", None, 2000), ("amount_eur", None, 8), ("amount_eur", True, 2000), ("n", False, 8)],
)
def test_what_is_taken_as_a_count(name, stated, rows):
    assert fit(from_records(cells(name)), weight=name, weights_are_counts=stated).n_rows == rows


def test_single_cases_and_averages_are_not_repeated():
    rng = np.random.default_rng(0)
    weights, kinds = rng.integers(1, 900, 200).tolist(), rng.integers(0, 6, 200).tolist()
    assert fit(table(kind=kinds, w=weights), weight="w").n_rows == 200
    for columns in ({"x": rng.random(200).tolist()}, {"kind": kinds, "y": rng.random(200).tolist()}):
        data = fit(table(**columns, count=weights), weight="count")
        assert (data.n_rows, codes(data)) == (200, ["uncounted_cases"])


def test_counts_of_a_number_and_of_many_labels():
    rows = [{"area": area, "y": claims, "policies": 100 >> claims} for area in "ab" for claims in range(3)]
    assert fit(from_records(rows), weight="policies", task="regression").n_rows == 350
    rows = [{"region": f"r{i}", "y": y, "n": 9} for i in range(40) for y in ["no", "yes"][: 1 + i % 2]]
    assert len(fit(from_records(rows), weight="n").schema.features[0].levels) == 40


def test_huge_counts_make_a_bounded_table_of_the_same_weight(monkeypatch):
    monkeypatch.setattr(counts, "MAX_ROWS", 100)
    data = fit(from_records(cells(size=10**9)), weight="n", weights_are_counts=True)
    assert 100 <= data.n_rows <= 108
    assert data.weights @ data.y[:, 0] == pytest.approx(0.72e9)
    assert (data.groups, codes(data)) == (None, ["counted_cases"])


def test_stated_counts_must_be_whole_and_named():
    with pytest.raises(InputError, match=r"whole number of cases in 'n'.*row 1"):
        fit(table(x=[1, 2], n=[1, 1.5]), weight="n", weights_are_counts=True)
    with pytest.raises(InputError, match="needs a `weight`"):
        fit(table(x=[1, 2]), weights_are_counts=True)


@pytest.mark.parametrize("name", ["volume", "sales", "exposure", "days"])
def test_a_table_of_cells_weighed_by_an_amount_is_pointed_out(name):
    [notice] = fit(from_records(cells(name)), weight=name).notices
    assert "`weight`" in notice.message
    assert "`weights_are_counts`" in notice.message
    assert not fit(table(x=list(range(50)), **{name: list(range(1, 51))}), weight=name).notices
