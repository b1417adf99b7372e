"""A model that is opened from its shared file is the same model."""

import numpy as np
import pytest

import plaintree
from plaintree.explain.predictor import Predictor
from plaintree.model import routing
from plaintree.model.document import from_json, to_json
from plaintree_service.models.sharing import SharedModel


@pytest.mark.filterwarnings("ignore::plaintree.errors.PlaintreeWarning")
@pytest.mark.parametrize("algorithm", ["cart", "forest"])
def test_a_shared_model_answers_alike_and_holds_no_array_twice(algorithm, tmp_path):
    numbers = np.random.default_rng(0).normal(size=(300, 2)).tolist()
    rows = [{"x": x, "kind": "abc"[int(9 * z) % 3], "y": x + z + int(9 * z) % 3} for x, z in numbers]
    document = to_json(plaintree.fit(rows, target="y", algorithm=algorithm).model)
    rows += [{"x": None, "kind": "new"}]
    expected, n_compiled = Predictor(model := from_json(document)).answer(rows, explain=True), signatures()
    shared = SharedModel.write(from_json(document), tmp_path / "arrays")
    assert Predictor(opened := shared.open()).answer(rows, explain=True) == expected
    assert (to_json(opened), signatures()) == (document, n_compiled)
    assert all(np.shares_memory(tree.nodes, opened.joined[0].nodes) for tree in opened.trees)
    assert model.nbytes <= shared.array_bytes == shared.path.stat().st_size


def signatures():
    return len(routing.add_outputs.signatures), len(routing.trace.signatures)
