"""Every algorithm, with each choice of each setting and each treatment, fits and exports its served answers."""

from contextlib import suppress
from typing import get_args

import pytest

from plaintree.errors import InputError
from plaintree.learners.registry import LEARNERS
from plaintree.model.document import from_json, to_json
from plaintree.resampling.rebalancing import Treatment
from tests.exchange.runners import Python, SQLite, assert_same, edge_rows
from tests.learners.test_contract import TRAIN, quick
from tests.support import fit_mixed

pytestmark = pytest.mark.system
TARGETS = {"grade": "classes", "score": "numbers"}


def choices(setting):
    """The listed values, both truth values, and the ends of a range."""
    for option in setting.get("anyOf", [setting]):
        yield from [False, True] if option.get("type") == "boolean" else option.get("enum", [])
        if "minimum" in option:
            yield option["minimum"]
        if "maximum" in option and option["type"] == "number":
            yield option["maximum"]


def variants(algorithm):
    for name, setting in LEARNERS[algorithm].settings.model_json_schema()["properties"].items():
        for value in choices(setting):
            if value != setting.get("default"):
                yield {"params": quick(algorithm) | {name: value}}
    for fields in [{"calibrate": True}, *({"treatment": treatment} for treatment in get_args(Treatment))]:
        yield {"params": quick(algorithm)} | fields


@pytest.mark.parametrize("algorithm", LEARNERS)
def test_every_choice_exports(algorithm, postgresql):
    targets = [target for target, kind in TARGETS.items() if kind in LEARNERS[algorithm].targets]
    exported = 0
    for fields in variants(algorithm):
        for target in targets:
            model = None
            with suppress(InputError):  # Some choices suit only one kind of target.
                model = fit_mixed(TRAIN[:150], target, algorithm=algorithm, **fields)
            if model:
                model = from_json(to_json(model))
                for runner in (Python(), SQLite(), postgresql):
                    assert_same(runner, model, edge_rows(model, 24))
                exported += 1
    assert exported
