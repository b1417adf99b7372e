"""Exports give the served quantiles: for a fit, for stored models, and for regions made of every part."""

import gzip
import random
from dataclasses import replace

import numpy as np
import pytest

from plaintree.errors import InputError
from plaintree.exchange.python import to_python
from plaintree.exchange.sql import to_sql
from plaintree.model.document import from_json, to_json
from plaintree.model.node import Node, NumericSplit, build_tree
from plaintree.model.uncertainty import Uncertainty
from plaintree.predict.forecasts import ForecastSpec
from plaintree.table.encode import Encoder
from tests.exchange.runners import Python, close_to, edge_rows, flat
from tests.exchange.test_same_answers import TARGETS, RandomModel
from tests.formats.write import FOLDER
from tests.support import answers, fit_rows, records

LEVELS = [0.9, 0.00001, 0.1, 0.5]


def exported(runner, model, rows):
    if isinstance(runner, Python):
        exec(to_python(model, "m@1", quantiles=LEVELS), module := {})
        found = list(map(module["predict"], rows))
        assert list(found[0]["quantiles"]) == ["0.9", "1e-05", "0.1", "0.5"]
        return [[*flat(model, answer), *answer["quantiles"].values()] for answer in found]
    types = {column.name: runner.types[column.type] for column in model.schema.inputs()}
    runner.load(types, [[row[name] for name in types] for row in rows])
    names, found = runner.select(to_sql(model, runner.dialect, "m@1", quantiles=LEVELS))
    assert names[-4:] == ["quantile_0.9", "quantile_1e-05", "quantile_0.1", "quantile_0.5"]
    return found


def assert_same_quantiles(runner, model):
    """Returns the rows' medians."""
    rows = [*edge_rows(model, 60), *edge_rows(replace(model, trees=model.uncertainty.scorers or model.trees), 60, 1)]
    served = answers(model, rows, forecast=ForecastSpec(quantiles=LEVELS))
    for row, found, answer in zip(rows, exported(runner, model, rows), served, strict=True):
        assert found == list(map(close_to, [*flat(model, answer), *answer["quantiles"].values()])), row
    return {answer["quantiles"]["0.5"] for answer in served}


@pytest.fixture(scope="module")
def fitted():
    rng = np.random.default_rng(0)
    miles, wind, port = rng.random(2000), rng.random(2000), rng.choice(["a", "b", "c"], 2000)
    delay = (rng.random(2000) > 0.3) * rng.gamma(1 + 4 * miles, 1 + 3 * wind * (port == "a"))
    return fit_rows(records(miles=miles, wind=wind, port=port, y=delay), validation={"folds": 3})


def test_a_fit(runner, fitted):
    assert len(assert_same_quantiles(runner, fitted)) > 2


def test_a_model_of_the_first_format(runner):
    model = from_json(gzip.decompress((FOLDER / "1" / "default-number.json.gz").read_bytes()))
    assert len(assert_same_quantiles(runner, model)) > 2


@pytest.mark.parametrize(("combine", "seed"), [("alone", 1), ("alone", 2), ("sum", 3), ("median", 4)])
def test_regions_that_read_the_prediction_and_scores(runner, combine, seed):
    model, rng = RandomModel(TARGETS[0], combine, seed).model, random.Random(seed)
    scoring = RandomModel(TARGETS[1], "sum", 2 * seed)
    scorers = [build_tree(scoring.node(4, spreads=False)) for _ in range(3)]
    first, stored = len(model.schema.features), Uncertainty(model.trees[0], np.empty(0), False, scorers=scorers)
    x = Encoder(model.schema, range(first)).encode(edge_rows(model)).x
    middles = np.nanmedian(stored.inputs(x, model.outputs(x)[:, 0])[:, first:], axis=0)

    def region(depth):
        values = np.sort([rng.uniform(-9, 9) for _ in range(3)])[[0, 1, 1, 2]]
        if depth == len(middles):
            return Node(values, 1, 1)
        split = NumericSplit(first + depth, float(middles[depth]) + 1e-6)
        return Node(values, 2, 2, [split], children=[region(depth + 1), region(depth + 1)])

    tree = build_tree(region(0))
    logits = np.tile([-3.0, -1, -0.5, 3], (len(tree.nodes), 1))
    uncertainty = Uncertainty(tree, logits, never_negative=seed == 3, relative=bool(seed % 2), scorers=scorers)
    assert len(assert_same_quantiles(runner, from_json(to_json(replace(model, uncertainty=uncertainty))))) > 2


def test_what_has_no_quantiles_is_refused(fitted):
    with pytest.raises(InputError, match=r"`quantiles\.0`"):
        to_sql(fitted, "sqlite", "m@1", quantiles=[1.5])
    with pytest.raises(InputError, match="Fit it with validation"):
        to_python(replace(fitted, uncertainty=None), "m@1", quantiles=[0.5])
