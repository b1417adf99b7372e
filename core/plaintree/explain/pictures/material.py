"""What pictures are drawn from: a model and, if they are at hand, its training rows and its reliability."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from plaintree.assess.reliability import Reliability
from plaintree.errors import InputError
from plaintree.explain.importance import importance_shares
from plaintree.explain.pictures import planes
from plaintree.explain.report import Report, report
from plaintree.model.assessment import Performance
from plaintree.model.layout import OBLIQUE
from plaintree.model.model import Model
from plaintree.model.node import read_nodes
from plaintree.table.dataset import Dataset

MOST_ROWS = 50_000


class Material:
    """`load_rows` gives the training rows. It is called only for a picture that shows them."""

    def __init__(
        self, model: Model, load_rows: Callable[[], Dataset] | None = None, reliability: Reliability | None = None
    ) -> None:
        self.model, self.load_rows, self.reliability = model, load_rows, reliability

    @cached_property
    def report(self) -> Report:
        return report(self.model)

    @cached_property
    def rows(self) -> Dataset:
        assert self.load_rows
        rows = self.load_rows()
        if rows.n_rows <= MOST_ROWS:
            return rows
        return rows.subset(np.sort(np.random.default_rng(0).choice(rows.n_rows, MOST_ROWS, replace=False)))

    @cached_property
    def ranked_features(self) -> list[int]:
        shares, used = importance_shares(self.model), set(self.model.used_features)
        return sorted(range(len(shares)), key=lambda feature: (feature not in used, -shares[feature]))

    @cached_property
    def oblique_nodes(self) -> list[int]:
        trees = self.model.trees
        if len(trees) > 1 or OBLIQUE not in trees[0].arrays.tests["kind"]:
            return []
        return [index for index, node in enumerate(read_nodes(trees[0])) if planes.plane_of(node)]

    def feature(self, option: str, name: str | None, besides: int | None = None) -> int:
        names = [feature.name for feature in self.model.schema.features]
        if name is None:
            return next(feature for feature in self.ranked_features if feature != besides)
        if name not in names:
            raise InputError.about(
                option, f"The model has no feature {name!r}. The list of pictures names its features."
            )
        if names.index(name) == besides:
            raise InputError.about(option, "`x` and `y` are the same feature. Name two.")
        return names.index(name)

    def output(self, target: str | None) -> int:
        names = self.model.schema.target.names
        if target is not None and target not in names:
            raise InputError.about("target", f"The model has no target {target!r}. It predicts {', '.join(names)}.")
        return 0 if target is None else names.index(target)

    def performance(self, target: str | None = None) -> Performance:
        name = self.model.schema.target.names[self.output(target)]
        return (self.model.assessment.targets or {}).get(name, self.model.assessment)
