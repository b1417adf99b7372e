from dataclasses import replace

import numpy as np
import pytest

from plaintree.model.document import to_json
from plaintree.model.model import SELECTION_LOSS
from plaintree.model.node import build_tree, read_nodes
from plaintree.predict.contributions import Attributor
from tests.model.handmade import handmade_model, leaf
from tests.support import answers, fit_rows, records


@pytest.mark.parametrize(
    ("a", "b", "port", "prediction", "rule", "reason"),
    [
        (4, 0, "x", 1, 1, "port is x and a - 1.8 × b <= 4"),
        (9, 1, "x", 2, 2, "port is x and a - 1.8 × b > 4"),
        (None, 1, "x", 1, 1, "port is x and a is missing and b > 0"),
        (None, None, "x", 2, 2, "port is x and a is missing and b is missing"),
        (1, 99, "y", 3 + 20 + 100, 3, "port is y and a is known"),
        (None, None, "y", 4 + 10 + 100, 4, "port is y and a is missing"),
        (1, 1, "z", 5, 5, "port is z"),
        (1, 1, "new", (1 + 2 * (3 + 2) + 5) / 4, None, "port is an unseen label and a - 1.8 × b <= 4"),
    ],
)
def test_every_kind_of_split_and_term(a, b, port, prediction, rule, reason):
    (answer,) = answers(handmade_model(), [{"a": a, "b": b, "port": port}], explain=True)
    assert (answer["prediction"], answer["rule"]) == (prediction, rule)
    assert answer["reason"].startswith(reason)
    assert answer["baseline"] + sum(answer["contributions"].values()) == pytest.approx(prediction)


def test_nodes_and_arrays_hold_the_same_tree():
    model = handmade_model()
    assert to_json(replace(model, trees=[build_tree(read_nodes(model.only_tree)[0])])) == to_json(model)


def test_pruning_keeps_what_the_remaining_nodes_own():
    tree = handmade_model().only_tree
    pruned = tree.pruned(np.arange(len(tree.nodes)) != 1)
    assert (pruned.n_leaves, len(pruned.named_features)) == (4, 4)
    assert pruned.outputs(np.array([[1.0, 3, 0], [1, 3, 1]])).tolist() == [[0], [109]]


@pytest.mark.parametrize(
    ("combine", "expected"), [("sum", 4.25), ("median", 3), ("minimum", 1), ("maximum", 10), ("selection", 4)]
)
def test_ways_to_combine_trees(combine, expected):
    losses = {1: 0.3, 10: 0.2, 4: 0.1, 2: 0.4}
    trees = [build_tree(leaf(value, 1, statistics={SELECTION_LOSS: loss})) for value, loss in losses.items()]
    model = replace(handmade_model(), trees=trees, tree_weights=[0.25] * 4, combine=combine)
    (answer,) = answers(model, [{}], explain=True)
    assert (answer["prediction"], answer["baseline"], answer["rule"]) == (expected, expected, None)


@pytest.mark.parametrize("algorithm", [None, "cart", "c45", "ctree", "forest", "boosting"])
def test_many_rows_go_where_each_would_alone(algorithm):
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(size=(400, 2)), rng.integers(3 if algorithm is None else 40, size=400)])
    y = x[:, 0] + x[:, 1] + x[:, 2] % 3 > 1
    x[rng.random(x.shape) < 0.2] = np.nan
    if algorithm is None:
        tree = handmade_model().only_tree
        tree.nodes["n_terms"] = 0  # With a formula, rows always go one by one.
        model = replace(handmade_model(), trees=[tree])
    else:
        ports = [None if np.isnan(code) else f"port {code}" for code in x[:, 2]]
        params = {"n_trees": 5} if algorithm in ("forest", "boosting") else {}
        model = fit_rows(records(a=x[:, 0], b=x[:, 1], port=ports, y=y), algorithm=algorithm, params=params)
    assert model.outputs(x).tolist() == [model.outputs(row[None])[0].tolist() for row in x]
    attributor, predicted = Attributor(model), model.decide(model.outputs(x))
    alone = [attributor.attribute(x[row : row + 1], predicted[row : row + 1]).values for row in range(len(x))]
    assert attributor.attribute(x, predicted).values.tolist() == np.concatenate(alone).tolist()
