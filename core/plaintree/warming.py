"""Tiny fits that load the kernels or, the first time, compile them."""

from functools import partial
from typing import Any

import joblib

from plaintree.assess.calibration import recounted
from plaintree.explain import predictor
from plaintree.fitting import FitSpec, check, fit
from plaintree.learners.registry import LEARNERS
from plaintree.learners.single_trees import OBLIQUE_TREES
from plaintree.model.model import Model
from plaintree.table.records import from_records

_OBLIQUE = [*(learner.name for learner in OBLIQUE_TREES), "tors_forest"]
_TABLE = from_records(
    [
        {"x": i % 7 + 0.5, "label": "abc"[i % 3], "y": "ab"[i % 7 + i % 3 > 4], "amount": i % 7 * i % 3 + i / 64}
        for i in range(63)
    ]
)


def warm_up() -> None:
    """What a default fit, CART and a treatment need."""
    _fit("auto", params={"max_terms": 2})
    _fit("cart", validation={"folds": 2})
    # A whole treatment would also wait for SciPy's optimisers to be imported.
    recounted(_fit("cart", params={"cp": 0.01}), check(_TABLE, _spec("cart")))


def warm_up_everything() -> None:
    """The compiler holds the GIL, so two processes share the steps.

    In this order a step seldom needs a kernel that the other process is still compiling.
    """
    steps = [partial(_try_each, "cart", "tors"), predictor.warm_up, partial(_try_each, "c45")]
    steps += [partial(_try_each, name) for name in sorted(LEARNERS, key=lambda name: name in _OBLIQUE)]
    run = joblib.Parallel(min(2, joblib.cpu_count()), batch_size=1)
    run(joblib.delayed(step)() for step in [*steps, warm_up])


def _try_each(*algorithms: str) -> None:
    for name in algorithms:
        learner = LEARNERS[name]
        params = {"n_trees": 2} if "n_trees" in learner.settings.model_fields else {}
        for kind, target in (("classes", "y"), ("numbers", "amount")):
            if kind in learner.targets:
                _fit(name, params=params, target=target)


def _spec(algorithm: str, **fields: Any) -> FitSpec:
    request = {"algorithm": algorithm, "target": "y", "features": ["x", "label"], "validation": {"folds": 0}}
    return FitSpec.model_validate(request | fields)


def _fit(algorithm: str, **fields: Any) -> Model:
    return fit(_TABLE, _spec(algorithm, **fields))
