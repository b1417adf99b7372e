import gzip
import json
import random
from pathlib import Path

import pytest

import plaintree
from plaintree.errors import InputError
from plaintree.explain.predictor import Predictor
from plaintree.model.document import from_json, to_json
from tests.model.test_document import places
from tests.support import fit_mixed, mixed_rows

ROWS = mixed_rows(150, seed=0)
FITS = {
    "classes": {"target": "late", "costs": {"yes": {"no": 3}}, "monotone": {"age": "increasing"}},
    "page": {"target": "score", "algorithm": "auto"},
    "forest": {"target": "grade", "algorithm": "forest", "params": {"n_trees": 2, "max_depth": 2}},
}


@pytest.fixture(scope="module", params=FITS)
def text(request):
    return to_json(fit_mixed(ROWS, validation={"folds": 2}, **FITS[request.param]))


def respelt(value):
    """As JavaScript writes numbers, with the keys reversed."""
    if isinstance(value, dict):
        return {key: respelt(value[key]) for key in reversed(value)}
    if isinstance(value, list):
        return list(map(respelt, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def test_evidence_survives_another_json_library_and_a_note(text):
    document = respelt(json.loads(text))
    document["details"]["approved by"] = "the committee"
    original, copy = from_json(text), from_json(json.dumps(document, indent=1))
    assert copy.metrics
    assert (copy.metrics, copy.assessment, copy.warnings) == (original.metrics, original.assessment, original.warnings)


def test_no_change_of_an_answer_keeps_the_evidence(text):
    def answers(model):
        return Predictor(model).answer(ROWS[:40], absent_as_missing=True, skip_errors=True)

    before, rng, changed = answers(from_json(text)), random.Random(0), 0
    for _ in range(60):
        document = json.loads(text)
        parts = {name: own for name, own in document.items() if name not in ("assessment", "uncertainty", "training")}
        holder, key = rng.choice(
            [place for place in places(parts) if isinstance(place[0][place[1]], int | float | str)]
        )
        holder[key] = holder[key] + "x" if isinstance(holder[key], str) else holder[key] / 2 or 1
        try:
            model = from_json(json.dumps(document | parts))
        except InputError:
            continue
        if answers(model) != before:
            changed += 1
            assert (model.metrics, model.uncertainty, model.monotone, model.assessment.leaves) == (None, None, {}, [])
    assert changed > 2


@pytest.mark.parametrize(
    "change",
    [
        lambda document: document["metrics"].update(skill=0.99),
        lambda document: document.pop("evidence_digest"),
        lambda document: document["trees"][0]["values"][-1].__setitem__(0, 0.123),
    ],
)
def test_the_warning_is_issued_and_stays_with_the_model(text, change):
    change(document := json.loads(text))
    with pytest.warns(plaintree.PlaintreeWarning, match="was changed after"):
        model = plaintree.load(json.dumps(document).encode())
    again = from_json(model.to_json())
    assert (again.metrics, [warning.code for warning in again.warnings].count("evidence_dropped")) == (None, 1)


def test_format_1_keeps_its_evidence_and_says_that_it_is_unchecked():
    stored = json.loads(gzip.decompress((Path(__file__).parents[1] / "formats/1/default-number.json.gz").read_bytes()))
    model = from_json(json.dumps(stored))
    assert model.metrics.r2 == stored["metrics"]["r2"]
    assert model.warnings[-1].code == "evidence_unchecked"
    assert json.loads(to_json(model))["warnings"] == stored["warnings"]
