"""The same trees as the original programs."""

import csv
import json
from pathlib import Path

import pytest

from plaintree.explain.rules import list_nodes
from tests.support import answers, fit_rows, predictions

FOLDER = Path(__file__).parents[1] / "reference"
CASES = {path.stem: json.loads(path.read_text()) for path in sorted((FOLDER / "cases").glob("*.json"))}


def number_or_label(cell):
    try:
        return float(cell)
    except ValueError:
        return cell or None


def read_rows(name):
    with (FOLDER / "data" / name).open(encoding="utf-8") as file:
        return [{name: number_or_label(cell) for name, cell in row.items()} for row in csv.DictReader(file)]


def fit_case(case):
    rows = read_rows(case["data"])
    names = ("algorithm", "task", "features", "params", "costs", "weight")
    fields = {name: case[name] for name in names if name in case}
    columns = {name: {"type": "ordinal", "levels": levels} for name, levels in case.get("ordinal", {}).items()}
    return fit_rows(rows, case["target"], columns=columns, **fields), rows


def shares(answer):
    return {label: share for label, share in answer["probabilities"].items() if share}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_rows_fall_into_the_same_leaves(case):
    model, rows = fit_case(case)
    served = answers(model, rows)
    pairs = {(leaf, answer["rule"]) for leaf, answer in zip(case["leaf_of_row"], served, strict=True) if leaf}
    assert model.size.leaves == case["n_leaves"]
    assert len(pairs) == len({leaf for leaf, _ in pairs}) == len({rule for _, rule in pairs})
    if "prediction" in case:
        assert [answer["prediction"] for answer in served] == pytest.approx(case["prediction"])
    for leaf, answer in zip(case["leaf_of_row"], served, strict=True):
        if leaf and "leaf_probabilities" in case:
            assert shares(answer) == pytest.approx(case["leaf_probabilities"][str(leaf)], abs=1e-6)
    for row, expected in case.get("row_probabilities", {}).items():
        assert shares(served[int(row)]) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("name", [name for name in CASES if "splits" in CASES[name]])
def test_statistics_and_p_values_are_partys(name):
    nodes = list_nodes(fit_case(CASES[name])[0]).nodes
    splits = [node for node in nodes if node.children]
    ours = sorted((node.weight, node.statistics["statistic"], node.statistics["p_value"]) for node in splits)
    theirs = sorted((split["n"], split["statistic"], split["p_value"]) for split in CASES[name]["splits"])
    assert ours == [pytest.approx(split, rel=1e-9, abs=1e-9) for split in theirs]


def test_c50_has_the_accuracy_and_size_of_the_original():
    """On these folds, R's C50 0.2.0 with winnowing gets 90.6% right with 55.3 leaves."""
    rows, folds = read_rows("soybean.csv"), [row["fold"] for row in read_rows("soybean.folds.csv")]
    right, leaves = 0, 0
    for held in set(folds):
        train = [row for row, fold in zip(rows, folds, strict=True) if fold != held]
        test = [row for row, fold in zip(rows, folds, strict=True) if fold == held]
        model = fit_rows(train, "class", algorithm="c50", params={"winnow": True})
        right += sum(row["class"] == label for row, label in zip(test, predictions(model, test), strict=True))
        leaves += model.size.leaves
    two_standard_errors = 2 * (0.906 * 0.094 / len(rows)) ** 0.5
    assert right / len(rows) >= 0.906 - two_standard_errors
    assert leaves / 10 <= 55.3


@pytest.mark.parametrize("name", [name for name in CASES if "cptable" in CASES[name]])
def test_the_pruning_table_is_rparts(name):
    table, expected = fit_case(CASES[name])[0].details["pruning"], CASES[name]["cptable"]
    assert [row["leaves"] - 1 for row in table] == [row["nsplit"] for row in expected]
    assert [row["cp"] for row in table] == pytest.approx([row["cp"] for row in expected])
    assert [row["error"] for row in table] == pytest.approx([row["rel_error"] for row in expected])
