"""The same trees as the original programs."""

import csv
import json
from pathlib import Path

import pytest

from tests.support import answers, fit_rows

FOLDER = Path(__file__).parents[1] / "reference"
CASES = {path.stem: json.loads(path.read_text()) for path in sorted((FOLDER / "cases").glob("*.json"))}


def number_or_label(cell):
    try:
        return float(cell)
    except ValueError:
        return cell or None


def fit_case(case):
    with (FOLDER / "data" / case["data"]).open(encoding="utf-8") as file:
        rows = [{name: number_or_label(cell) for name, cell in row.items()} for row in csv.DictReader(file)]
    fields = {name: case[name] for name in ("algorithm", "task", "features", "params", "costs") if name in case}
    columns = {name: {"type": "ordinal", "levels": levels} for name, levels in case.get("ordinal", {}).items()}
    return fit_rows(rows, case["target"], columns=columns, **fields), rows


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_rows_fall_into_the_same_leaves(case):
    model, rows = fit_case(case)
    served = answers(model, rows)
    pairs = {(leaf, answer["rule"]) for leaf, answer in zip(case["leaf_of_row"], served, strict=True) if leaf}
    assert model.size.leaves == case["n_leaves"]
    assert len(pairs) == len({leaf for leaf, _ in pairs}) == len({rule for _, rule in pairs})
    assert [answer["prediction"] for answer in served] == pytest.approx(case["prediction"])
    for leaf, answer in zip(case["leaf_of_row"], served, strict=True):
        if leaf and "leaf_probabilities" in case:
            shares = {label: share for label, share in answer["probabilities"].items() if share}
            assert shares == pytest.approx(case["leaf_probabilities"][str(leaf)])


@pytest.mark.parametrize("name", [name for name in CASES if "cptable" in CASES[name]])
def test_the_pruning_table_is_rparts(name):
    table, expected = fit_case(CASES[name])[0].details["pruning"], CASES[name]["cptable"]
    assert [row["leaves"] - 1 for row in table] == [row["nsplit"] for row in expected]
    assert [row["cp"] for row in table] == pytest.approx([row["cp"] for row in expected])
    assert [row["error"] for row in table] == pytest.approx([row["rel_error"] for row in expected])
