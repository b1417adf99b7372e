"""Read a `sassc` model as its two-class trees, each of which chooses between two sets of classes (a join)."""

from collections.abc import Set
from dataclasses import replace
from typing import Any

import numpy as np

from plaintree.arrays import Floats
from plaintree.explain import wording
from plaintree.explain.reasons import PathReasons
from plaintree.model.model import Model
from plaintree.table.schema import Target, label_text


def join_models(model: Model) -> list[Model]:
    """For each join, a model of two classes that are named after the sets that it chooses between."""
    target, models = model.schema.target, []
    for tree, join in zip(model.trees, model.joins, strict=True):
        names = [" | ".join(label_text(target.classes[0][k]) for k in side) for side in join]
        sides = Target.model_construct(kind="classes", names=target.names, classes=(tuple(names),))
        binary = tree.with_values(model.linked(tree.values[:, [side[0] for side in join]]))
        binary = replace(binary, arrays=binary.arrays._replace(coefficients=binary.arrays.coefficients[:, :2].copy()))
        models.append(Model(model.schema.model_copy(update={"target": sides}), [binary]))
    return models


class DichotomyReasons:
    def __init__(self, model: Model) -> None:
        self._joins, self._models = model.joins, join_models(model)
        self._reasons = list(map(PathReasons, self._models))

    def path(self, row: Floats, unseen: Set[int], predicted: int) -> list[dict[str, Any]]:
        """The joins on the way to the predicted class, whose probabilities multiply to its own."""
        steps = []
        for index, (join, model) in enumerate(zip(self._joins, self._models, strict=True)):
            if predicted in join[0] + join[1]:
                side, names = int(predicted in join[1]), model.schema.target.classes[0]
                share = wording.percent(model.only_tree.outputs(np.atleast_2d(row))[0, side])
                text = f"{names[side]} rather than {names[1 - side]} ({share}): "
                steps.append({"node": index, "text": text + self._reasons[index].reason(row, unseen)})
        return steps
