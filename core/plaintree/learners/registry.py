"""Every learner. The API's settings, the estimators and the contract tests follow from this list."""

from collections.abc import Mapping
from functools import reduce
from operator import or_
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, create_model

from plaintree.errors import InputError
from plaintree.learners.auto.learner import AUTO, MODEL_TREE
from plaintree.learners.common.base import Learner, LearnerSettings
from plaintree.learners.ensemble.boosting import BOOSTING
from plaintree.learners.ensemble.forest import FOREST
from plaintree.learners.ensemble.sassc import SASSC
from plaintree.learners.oblique.tors import TORS_FOREST
from plaintree.learners.single_trees import SINGLE_TREES
from plaintree.table.dataset import Dataset

LEARNERS = {
    learner.name: learner for learner in [AUTO, MODEL_TREE, *SINGLE_TREES, FOREST, TORS_FOREST, BOOSTING, SASSC]
}
DEFAULT_ALGORITHM = "auto"


def _flat_field(name: str) -> tuple[Any, Any]:
    """One optional field for all the learners that have this setting. Each checks its own bounds."""
    owners = {key: field for key, learner in LEARNERS.items() if (field := learner.settings.model_fields.get(name))}
    types: dict[Any, None] = {}
    choices: dict[Any, None] = {}
    for field in owners.values():
        is_union = get_origin(field.annotation) in (Union, UnionType)
        for option in get_args(field.annotation) if is_union else [field.annotation]:
            if get_origin(option) is Literal:
                choices |= dict.fromkeys(get_args(option))
            else:
                types[option] = None
    annotation = reduce(or_, [*([Literal[tuple(choices)]] if choices else []), *types, type(None)])
    description = f"{next(iter(owners.values())).description} For {', '.join(owners)}."
    return annotation, Field(default=None, description=description)


_FIELDS: dict[str, Any] = {
    name: _flat_field(name) for learner in LEARNERS.values() for name in learner.settings.model_fields
}
Params: type[BaseModel] = create_model(
    "Params",
    __doc__="The algorithm's settings. One that the algorithm does not have is refused.",
    __config__=ConfigDict(extra="forbid", allow_inf_nan=False),
    __module__=__name__,
    **_FIELDS,
)


def configure(algorithm: str, params: Mapping[str, Any], dataset: Dataset) -> tuple[Learner, LearnerSettings]:
    """Look up the learner and validate its settings. Raise InputError if it cannot fit this table with them."""
    if algorithm not in LEARNERS:
        raise InputError.about("algorithm", f"There is no algorithm {algorithm}. Choose one of {', '.join(LEARNERS)}.")
    learner = LEARNERS[algorithm]
    if target := learner.unsupported_target(dataset):
        able = ", ".join(name for name, other in LEARNERS.items() if not other.unsupported_target(dataset))
        field = "target" if dataset.schema.target.loss in learner.losses else "loss"
        raise InputError.about(field, f"{algorithm} cannot predict {target}. These can: {able}.")
    if dataset.monotone is not None and not learner.monotone:
        able = ", ".join(name for name, other in LEARNERS.items() if other.monotone)
        raise InputError.about("monotone", f"{algorithm} cannot keep the directions in `monotone`. These can: {able}.")
    return learner, learner.read_settings(params, dataset)
