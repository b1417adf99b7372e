"""Counting what a model is asked, without keeping the rows."""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from plaintree.arrays import Floats
from plaintree.model.model import Model
from plaintree.table.encode import Encoded

Counts: TypeAlias = Counter[str]
"""Under `rows`, `rule:ID`, `missing:FEATURE` and `unseen:FEATURE`, where a feature is named by its position."""
Watcher: TypeAlias = Callable[[Encoded, list[dict[str, Any]]], None]

_CELLS_AT_ONCE = 2048


class Traffic:
    def __init__(self, model: Model) -> None:
        self._used = np.array(model.used_features, np.int64)
        self._gaps = np.zeros(len(self._used), np.int64)
        self._rules: defaultdict[int | None, int] = defaultdict(int)
        self._unseen: Counter[int] = Counter()
        self._waiting: list[Floats] = []
        self._waiting_cells = 0

    def count(self, encoded: Encoded, answers: list[dict[str, Any]]) -> None:
        """A `Watcher`. A row that got an error does not count."""
        x, unseen = encoded.x, encoded.unseen
        if encoded.faults:
            good = [row for row, answer in enumerate(answers) if "error" not in answer]
            x, answers, unseen = x[good], [answers[row] for row in good], {row: unseen.get(row, set()) for row in good}
        for answer in answers:
            self._rules[answer["rule"]] += 1
        for features in unseen.values():
            self._unseen.update(features)
        # Searching one row for NaN costs as much as searching a hundred.
        self._waiting.append(x)
        self._waiting_cells += x.size
        if self._waiting_cells > _CELLS_AT_ONCE:
            self._count_gaps()

    def counts(self) -> Counts:
        self._count_gaps()
        counts = Counter({f"rule:{rule}": rows for rule, rows in self._rules.items() if rule is not None})
        counts["rows"] = sum(self._rules.values())
        for feature, gaps in zip(self._used.tolist(), self._gaps.tolist(), strict=True):
            counts[f"unseen:{feature}"] = self._unseen[feature]
            counts[f"missing:{feature}"] = gaps - self._unseen[feature]
        return +counts

    def _count_gaps(self) -> None:
        if self._waiting:
            self._gaps += np.isnan(np.concatenate(self._waiting)[:, self._used]).sum(axis=0)
            self._waiting, self._waiting_cells = [], 0
