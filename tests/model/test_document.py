import random

import orjson
import pytest

from plaintree.errors import InputError
from plaintree.explain.importance import importance
from plaintree.explain.page import list_page
from plaintree.explain.predictor import Predictor
from plaintree.explain.rules import list_nodes, list_rules
from plaintree.model.document import from_json, to_json
from tests.model.handmade import handmade_model
from tests.model.test_page import example, example_rows
from tests.support import fit_mixed, mixed_rows, records


def edited(change):
    document = orjson.loads(to_json(handmade_model()))
    change(document, document["trees"][0])
    return orjson.dumps(document)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda document, _: document.update(version=99), "format version 99"),
        (lambda document, _: document.pop("format"), "not a model document"),
        (lambda _, tree: tree["tests"]["feature"].__setitem__(0, 99), "unknown feature"),
        (lambda _, tree: tree["nodes"]["n_children"].reverse(), "after its parent"),
        (lambda _, tree: tree["labels"]["branch"].__setitem__(0, 3), "branch that its node lacks"),
        (lambda _, tree: tree["values"].pop(), "every node needs a value"),
    ],
)
def test_a_damaged_document_is_refused_with_its_cause(change, complaint):
    with pytest.raises(InputError, match=complaint):
        from_json(edited(change))


def test_a_document_saved_with_a_byte_order_mark_opens():
    document = to_json(handmade_model())
    assert to_json(from_json(document.decode().encode("utf-8-sig"))) == document


def places(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from places(value[key])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("source", ["handmade", "fitted", "page"])
def test_a_randomly_edited_document_is_refused_or_works(source):
    rows = records(a=[1, None, 9], b=[None, 2, 1], port=["x", "y", None])
    model = handmade_model()
    if source == "fitted":
        rows = mixed_rows(80, seed=0)
        model = fit_mixed(rows, "grade", params={"cp": 0.05}, costs={"low": {"high": 3}})
    if source == "page":
        model, rows = example("product")[0], example_rows()
    text, rng, outcomes = to_json(model), random.Random(0), set()
    for _ in range(600):
        document = orjson.loads(text)
        holder, key = rng.choice(list(places(document)))
        holder[key] = rng.choice([-2, -1, 0, 1, 2, 3, 0.5, 2**31 - 1, 1e308, None, "x", [], {}, [[1]], True])
        try:
            loaded = from_json(orjson.dumps(document))
        except InputError:
            outcomes.add("refused")
            continue
        Predictor(loaded).answer(rows[:6], explain=True, absent_as_missing=True, skip_errors=True)
        list_rules(loaded), list_nodes(loaded), importance(loaded)
        if source == "page":
            list_page(loaded)
        outcomes.add("works")
    assert outcomes == {"refused", "works"}
