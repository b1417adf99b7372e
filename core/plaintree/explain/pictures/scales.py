"""A feature along an axis, in the user's units, dates or labels."""

from functools import partial

import numpy as np
from matplotlib.axis import Axis, XAxis
from matplotlib.ticker import MaxNLocator

from plaintree.arrays import Floats
from plaintree.explain import wording
from plaintree.explain.pictures.style import ValueFormatter
from plaintree.explain.pictures.text import SIZE, shorten, width_of
from plaintree.table.features import Feature

MOST_LABELS = 16


class Scale:
    """A number stands at its value. The commonest labels stand at 0, 1, 2 and so on."""

    def __init__(self, feature: Feature, values: Floats) -> None:
        self.feature, known = feature, values[~np.isnan(values)]
        known = known if len(known) else np.zeros(1)
        if feature.levels:
            codes, counts = np.unique(known, return_counts=True)
            self._codes = np.sort(codes[np.argsort(-counts, kind="stable")[:MOST_LABELS]])
            self._is_partial = len(codes) > MOST_LABELS
            self.limits = -0.5, len(self._codes) - 0.5
        else:
            low, inner_low, inner_high, high = np.quantile(known, [0, 0.01, 0.99, 1]).tolist()
            reach = (inner_high - inner_low) / 2 or high - low  # A few far values must not squeeze the rest.
            low, high = max(low, inner_low - reach), min(high, inner_high + reach)
            slack = 0.03 * (high - low) or 0.5 * max(1, abs(low))
            self.limits = low - slack, high + slack

    def cells(self, count: int) -> Floats:
        """The middles of about `count` equal parts."""
        count -= count % len(self._codes) if self.feature.levels else 0
        return self.limits[0] + (np.arange(count) + 0.5) * (self.limits[1] - self.limits[0]) / count

    def value_at(self, positions: Floats) -> Floats:
        if self.feature.levels:
            return np.asarray(self._codes[np.rint(positions).astype(np.int64)])
        return positions if self.feature.kind == "number" else np.rint(positions)

    def position_of(self, values: Floats, rng: np.random.Generator) -> Floats:
        """Rows with one label are scattered over its band, so that they do not hide each other."""
        if not self.feature.levels:
            return values
        places = np.where(np.isin(values, self._codes), np.searchsorted(self._codes, values), np.nan)
        return places + rng.uniform(-0.35, 0.35, len(values))

    def dress(self, axis: Axis) -> None:
        is_across = isinstance(axis, XAxis)
        feature, name = self.feature, shorten(self.feature.name, 380 if is_across else 220)
        if feature.levels:
            labels = [shorten(feature.levels[int(code)], 110, SIZE - 1) for code in self._codes]
            is_crowded = is_across and max(width_of(label, SIZE - 1) for label in labels) * len(labels) > 340
            slant = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
            axis.set_ticks(range(len(labels)), labels, **slant)  # type: ignore[arg-type]
            name += " (commonest)" * self._is_partial
        elif feature.kind == "date":
            axis.set_major_formatter(ValueFormatter(partial(wording.value_text, feature)))
            axis.set_major_locator(MaxNLocator(4, integer=True))
        else:
            axis.set_major_locator(MaxNLocator(6, integer=feature.kind == "whole", steps=[1, 2, 5, 10]))
        axis.set_label_text(name)
