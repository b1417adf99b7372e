"""The numeric matrices that a learner fits, with the groups and times that validation needs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self
from zlib import crc32

import numpy as np

from plaintree.arrays import Floats, Ints
from plaintree.errors import Notice
from plaintree.table.schema import Column, Schema, Target, cell_feature

_BY_ROW = ("groups", "times", "rows", "lead_times")


class Censoring(NamedTuple):
    """The rows of a duration target that have no end yet. Their `y` is a first draw."""

    rows: Ints
    """Rising positions in the table."""
    lasted: Floats
    """How long each had lasted at the cut-off."""
    chances: Floats
    """That each is under way."""
    never: float
    """The share of all rows that never end."""


@dataclass(frozen=True, eq=False)
class Dataset:
    schema: Schema
    x: Floats
    """(rows, features), column-major and writable."""
    y: Floats
    """(rows, targets), row-major, never missing: numbers, or positions in the target's classes."""
    weights: Floats
    """Positive; all 1 unless a weight column was named."""
    costs: Floats | None = None
    """(actual class, predicted class)."""
    monotone: Ints | None = None
    """For each feature, 1 if the number or the second class's chance may only rise with it, -1 if only fall, or 0."""
    groups: Ints | None = None
    """Rows with the same code are always in the same fold."""
    group_column: str | None = None
    times: Floats | None = None
    """A fold trains only on rows more than `gap` before those it is tested on. Datetimes count days."""
    time_column: str | None = None
    times_are_days: bool = False
    gap: float = 0.0
    notices: tuple[Notice, ...] = ()
    unproven: tuple[int, ...] = ()
    """The months and dates that a fit uses only if its training rows show that they hold for later ones."""
    rows: Ints | None = None
    """Each row's position in the table that it was read from."""
    protected: Sequence[tuple[Column, Floats]] = ()
    """The columns that no learner may see, each with its values by position in that table."""
    suggested_history: dict[str, dict[str, Any]] | None = None
    """The definitions that the notice `history_possible` quotes."""
    censoring: Censoring | None = None
    """Until `assess/pending.py` has settled which of its rows stay."""
    lead_times: Floats | None = None
    """For a duration: from the moment of each row's forecast to its start, in its unit."""

    @property
    def n_rows(self) -> int:
        return len(self.y)

    @property
    def checksum(self) -> int:
        """Of the targets. It changes if rows are added, left out or put in another order."""
        return crc32(np.ascontiguousarray(self.y).data)

    def outputs(self) -> Floats:
        """(rows, outputs): the targets in the form of `Model.outputs`, with classes one-hot encoded."""
        target = self.schema.target
        return (self.y == np.arange(target.n_outputs)).astype(np.float64) if target.kind == "classes" else self.y

    def judged_as(self, target: Target) -> Self:
        """The same rows under the loss of another target."""
        own, fields = self.schema.target, {"loss": target.loss, "quantile": target.quantile}
        return replace(self, schema=self.schema.model_copy(update={"target": own.model_copy(update=fields)}))

    def missing_counts(self) -> dict[str, int]:
        """By name, for the features that have any missing value. A code is none."""
        features = self.schema.features
        counts = (int(np.isnan(self.x[:, cell_feature(features, index)]).sum()) for index in range(len(features)))
        return {feature.name: count for feature, count in zip(features, counts, strict=True) if count}

    def blanked(self, features: Sequence[int]) -> Self:
        """A copy in which these features are constant, so that no learner uses them. A number's gaps stay."""
        if not features:
            return self
        x = self.x.copy(order="F")
        for feature in features:
            values = x[:, feature]
            values[slice(None) if self.schema.features[feature].levels else ~np.isnan(values)] = 0.0
        return replace(self, x=x)

    def sample(self, max_rows: int = 50_000) -> Self:
        """The same random rows each time, in their order. The default is enough for any picture."""
        if self.n_rows <= max_rows:
            return self
        return self.subset(np.sort(np.random.default_rng(0).choice(self.n_rows, max_rows, replace=False)))

    def subset(self, rows: Ints, features: bool = True) -> Self:
        """Leave out the features where only the targets are needed, since they are the bulk of a copy."""
        optional: dict[str, Any] = {name: own[rows] for name in _BY_ROW if (own := getattr(self, name)) is not None}
        return replace(
            self,
            x=self.x.T.take(rows, axis=1).T if features else np.empty((len(rows), 0)),
            y=self.y.take(rows, axis=0),
            weights=self.weights[rows],
            **optional,
        )
