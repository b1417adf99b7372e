"""Count a model's traffic without keeping its rows, and test each share against training (`docs/monitoring.md`)."""

import math
from collections import Counter
from typing import TypeAlias

import numpy as np
from pydantic import BaseModel, Field

from plaintree.arrays import Floats, Ints
from plaintree.model.layout import FRACTIONAL
from plaintree.model.model import Model
from plaintree.predict.engine import Predictions
from plaintree.table.schema import cell_feature

Counts: TypeAlias = Counter[str]
"""Under `rows`, `rule:ID`, `missing:FEATURE` and `unseen:FEATURE`, where a feature is named by its position."""

MIN_ROWS = 100
_CRITICAL_G = 16  # exceeded by chance about once in 16,000 comparisons
_BUFFERED_CELLS = 4096


class Traffic:
    """Counting a hundred rows takes NumPy as long as counting one, so small requests are buffered first."""

    def __init__(self, model: Model) -> None:
        self._model, self._n_rows = model, 0
        self._missing = np.zeros(len(model.schema.features), np.int64)
        self._rules: Counter[int] = Counter()
        self._unseen: Counter[int] = Counter()
        self._buffer: list[tuple[Floats, Ints | None]] = []
        self._buffered_cells = 0

    def count(self, predictions: Predictions) -> None:
        """A row with a fault does not count."""
        encoded, leaves = predictions.encoded, predictions.leaves
        x, failed = encoded.x, encoded.first_faults() if encoded.faults else ()
        if failed:
            x, leaves = np.delete(x, list(failed), 0), None if leaves is None else np.delete(leaves, list(failed))
        for row, features in encoded.unseen.items():
            self._unseen.update(() if row in failed else features)
        if x.shape[1] > len(self._missing):  # A policy's amount follows the model's features.
            x = x[:, :-1]
        self._buffer.append((x, leaves))
        self._buffered_cells += x.size
        if self._buffered_cells > _BUFFERED_CELLS:
            self._flush()

    def counts(self) -> Counts:
        self._flush()
        counts = Counter(rows=self._n_rows)
        counts.update({f"rule:{rule}": rows for rule, rows in self._rules.items()})
        for feature in {self._model.schema.owners[index] for index in self._model.used_features}:
            counts[f"unseen:{feature}"] = self._unseen[feature]
            empty = int(self._missing[cell_feature(self._model.schema.features, feature)])
            counts[f"missing:{feature}"] = empty - self._unseen[feature]
        return +counts

    def _flush(self) -> None:
        if self._buffer:
            rows, leaves = zip(*self._buffer, strict=True)
            self._n_rows += len(x := np.concatenate(rows))
            self._missing += np.isnan(x).sum(axis=0)
            if leaves[0] is not None:
                reached = np.concatenate(leaves)
                self._rules.update(self._model.only_tree.rule_ids[reached[reached != FRACTIONAL]].tolist())
            self._buffer, self._buffered_cells = [], 0


class Shift(BaseModel):
    """One share of the rows, now and in training."""

    rows: int
    share: float | None = Field(description="Null while there is no traffic.")
    training_share: float | None = Field(description="Null if the model's document does not say.")
    drifted: bool = Field(description="Whether the difference is both large and beyond chance.")


def compare_shares(hits: int, served: int, training_hits: float, trained: float) -> Shift:
    """A share has drifted if the change is large, and significant by the G-test."""
    now, then = hits / served if served else None, training_hits / trained if trained else None
    drifted = False
    if now is not None and then is not None and served >= MIN_ROWS:
        low, high = sorted((now, then))
        large = high - low >= 0.05 or (high >= 0.01 and high >= 2 * low)
        pooled = _log_likelihood(hits + training_hits, served + trained)
        g = 2 * (_log_likelihood(hits, served) + _log_likelihood(training_hits, trained) - pooled)
        drifted = large and g > _CRITICAL_G
    return Shift(rows=hits, share=now, training_share=then, drifted=drifted)


def _log_likelihood(hits: float, rows: float) -> float:
    return sum(count * math.log(count / rows) for count in (hits, rows - hits) if count > 0)
