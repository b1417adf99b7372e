"""Tiny fits that load the kernels or, the first time, compile them."""

from typing import Any

import joblib

from plaintree.explain import predictor
from plaintree.explain.scored_file import score_table
from plaintree.fitting import FitSpec, check, fit_table
from plaintree.learners.auto.distillation import DISTILLED_ROWS
from plaintree.learners.common.node_values import recount_nodes
from plaintree.learners.registry import LEARNERS
from plaintree.learners.single_trees import OBLIQUE_TREES
from plaintree.model.model import Model
from plaintree.table.table import Table, from_records

_OBLIQUE = [*(learner.name for learner in OBLIQUE_TREES), "tors_forest"]
_FEW_ROWS = 63


def warm_up_pages() -> None:
    """What every default fit needs."""
    _fit("auto", DISTILLED_ROWS.stop)
    _fit("boosting", params={"n_trees": 2})


def warm_up_cart() -> None:
    """A default fit of few rows needs this too."""
    _fit("cart", validation={"folds": 2})


def warm_up_everything(n_processes: int = 2) -> None:
    """The compiler holds the GIL, so two processes share the work. The oblique learners are about half of it.

    Smaller shares would take longer, since each process compiles for itself the inner functions that kernels share.
    """
    halves = _warm_up_oblique, _warm_up_the_rest
    joblib.Parallel(min(n_processes, joblib.cpu_count()))(joblib.delayed(half)() for half in halves)


def _warm_up_oblique() -> None:
    _try_each(["cart", *_OBLIQUE])
    _fit("auto", params={"formulas": False, "max_terms": 2})


def _warm_up_the_rest() -> None:
    predictor.warm_up()
    # In this order, those that build on CART come once the other process has compiled it.
    _try_each(["c45", *(name for name in LEARNERS if name not in _OBLIQUE)])
    _fit("auto", target="amount", validation={"folds": 2, "group": "shift"})
    _fit("auto", validation={"folds": 2})
    warm_up_pages()
    warm_up_cart()
    _fit("cart", target="amount", loss="absolute")
    # A whole treatment would also wait for SciPy's optimisers to be imported.
    recount_nodes(_fit("cart", params={"cp": 0.01}), check(_table(_FEW_ROWS), _spec("cart")))
    score_table(predictor.Predictor(_fit("boosting", params={"n_trees": 2})), _table(_FEW_ROWS), skip_errors=False)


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


def _fit(algorithm: str, n_rows: int = _FEW_ROWS, **fields: Any) -> Model:
    return fit_table(_table(n_rows), _spec(algorithm, **fields))


def _table(n_rows: int) -> Table:
    return from_records(
        [
            {
                "x": i % 7 + 0.5,
                "label": "abc"[i % 3],
                "y": "ab"[i % 7 + i % 3 > 4],
                "amount": i % 7 + i % 3 + i / 64,
                "shift": i // 3,
            }
            for i in range(n_rows)
        ]
    )
