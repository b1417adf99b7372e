"""A model that narrows the classes down through a dendrogram, read as the small trees that it is made of."""

from collections.abc import Mapping, Set
from dataclasses import replace
from typing import Any

import numpy as np

from plaintree.arrays import Floats
from plaintree.explain import wording
from plaintree.explain.reasons import Reasons
from plaintree.model.model import Model
from plaintree.table.features import Target, label_text


def join_models(model: Model) -> list[Model]:
    """For each join, a model of two classes that are named after the sets that it chooses between."""
    target, models = model.schema.target, []
    for tree, join in zip(model.trees, model.joins, strict=True):
        names = [" | ".join(label_text(target.classes[0][k]) for k in side) for side in join]
        sides = Target.model_construct(kind="classes", names=target.names, classes=(tuple(names),))
        own = tree.with_values(model.linked(tree.values[:, [side[0] for side in join]]))
        own = replace(own, arrays=own.arrays._replace(coefficients=own.arrays.coefficients[:, :2].copy()))
        models.append(Model(model.schema.model_copy(update={"target": sides}), [own]))
    return models


class Narrowing:
    def __init__(self, model: Model) -> None:
        self._model, self._models = model, join_models(model)
        self._reasons = [Reasons(of) for of in self._models]

    def complete(self, answers: list[dict[str, Any]], x: Floats, unseen: Mapping[int, Set[int]], path: bool) -> None:
        for index, answer in enumerate(answers):
            chosen = self._model.schema.target.classes[0].index(answer["prediction"])
            steps = self._steps(x[index], unseen.get(index, frozenset()), chosen)
            answer["reason"] = "; ".join([*(step["text"] for step in steps), answer["reason"]])
            if path:
                answer["path"] = steps

    def _steps(self, row: Floats, unseen: Set[int], chosen: int) -> list[dict[str, Any]]:
        """The joins on the way to the chosen class, whose probabilities multiply to its own."""
        steps = []
        for index, (join, model) in enumerate(zip(self._model.joins, self._models, strict=True)):
            if chosen in join[0] + join[1]:
                side, names = int(chosen in join[1]), model.schema.target.classes[0]
                share = wording.percent(model.only_tree.outputs(np.atleast_2d(row))[0, side])
                reason = self._reasons[index].of_row(row, unseen)
                steps.append(
                    {"node": index, "text": f"{names[side]} rather than {names[1 - side]} ({share}): {reason}"}
                )
        return steps
