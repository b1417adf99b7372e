"""Tiny fits that load the kernels or, the first time, compile them."""

from typing import Any

import joblib

from plaintree.explain import predictor
from plaintree.explain.scored_file import score_table
from plaintree.fitting import FitSpec, check, fit_table
from plaintree.learners.common.node_values import recount_nodes
from plaintree.learners.registry import LEARNERS
from plaintree.learners.single_trees import OBLIQUE_TREES
from plaintree.model.model import Model
from plaintree.table.table import from_records

_OBLIQUE = [*(learner.name for learner in OBLIQUE_TREES), "tors_forest"]
_TABLE = from_records(
    [
        {
            "x": i % 7 + 0.5,
            "label": "abc"[i % 3],
            "y": "ab"[i % 7 + i % 3 > 4],
            "amount": i % 7 + i % 3 + i / 64,
            "shift": i // 3,
        }
        for i in range(63)
    ]
)


def warm_up() -> None:
    """What a default fit, CART and a treatment need."""
    _fit("auto", target="amount", validation={"folds": 2, "group": "shift"})
    _fit("auto", validation={"folds": 2})
    _fit("cart", validation={"folds": 2})
    # A whole treatment would also wait for SciPy's optimisers to be imported.
    recount_nodes(_fit("cart", params={"cp": 0.01}), check(_TABLE, _spec("cart")))


def warm_up_everything() -> None:
    """The compiler holds the GIL, so two processes share the work. The oblique learners are about half of it.

    Smaller shares would take longer, since each process compiles for itself the inner functions that kernels share.
    """
    halves = _warm_up_oblique, _warm_up_the_rest
    joblib.Parallel(min(len(halves), joblib.cpu_count()))(joblib.delayed(half)() for half in halves)


def _warm_up_oblique() -> None:
    _try_each(["cart", *_OBLIQUE])
    _fit("auto", params={"formulas": False, "max_terms": 2})


def _warm_up_the_rest() -> None:
    predictor.warm_up()
    # In this order, those that build on CART come once the other process has compiled it.
    _try_each(["c45", *(name for name in LEARNERS if name not in _OBLIQUE)])
    warm_up()
    _fit("cart", target="amount", loss="absolute")
    score_table(predictor.Predictor(_fit("boosting", params={"n_trees": 2})), _TABLE, skip_errors=False)


def _try_each(algorithms: list[str]) -> None:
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
    return fit_table(_TABLE, _spec(algorithm, **fields))
