"""Put into words why each row got its answer: the splits on its path, and the features that contributed most."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from plaintree.arrays import Floats
from plaintree.explain import conditions, wording
from plaintree.explain.conditions import Constraint, Constraints
from plaintree.model import routing
from plaintree.model.layout import FRACTIONAL
from plaintree.model.model import Model
from plaintree.model.node import ObliqueSplit, lineage, read_splits
from plaintree.predict.contributions import N_TOP
from plaintree.predict.engine import Predictions
from plaintree.table.schema import label_text

MAX_LISTED_LABELS = 6
"""A reason names the row's own label instead of a longer list."""
CACHED_TEXTS = 4096
NONE_UNSEEN: Set[int] = frozenset()

Template: TypeAlias = tuple[str | int, ...]
"""Text, with a feature's position wherever the row's value of that feature belongs."""
Trace: TypeAlias = tuple[tuple[int, int, int], ...]
"""The rows of `routing.trace`."""


class ValuePhrase:
    """Says what a row has for one feature, such as `age is 41`."""

    def __init__(self, model: Model, index: int) -> None:
        feature = model.schema.features[index]
        self.index, self.opening = index, f"{feature.name} is "
        self.is_number = not feature.levels and feature.kind != "date"
        self._value_text: Callable[[float], str] = wording.exact
        if not self.is_number:
            self._value_text = lru_cache(CACHED_TEXTS)(partial(wording.value_text, feature))

    def text(self, value: float, unseen: Set[int]) -> str:
        if math.isnan(value):
            return self.opening + ("an unseen label" if self.index in unseen else "missing")
        return self.opening + self._value_text(value)


class PathReasons:
    """For a single tree: the conditions that were really applied to a row, surrogates included."""

    def __init__(self, model: Model) -> None:
        self._tree, self._features = model.only_tree, model.schema.features
        self._phrases = {index: ValuePhrase(model, index) for index in model.used_features}
        self._template = lru_cache(CACHED_TEXTS)(self._make_template)
        self._leaf_template = lru_cache(CACHED_TEXTS)(self._make_leaf_template)

    def reasons(self, predictions: Predictions) -> list[str]:
        assert predictions.leaves is not None
        assert predictions.direct is not None
        encoded, direct, reasons = predictions.encoded, predictions.direct.tolist(), []
        for row, leaf in enumerate(predictions.leaves.tolist()):
            if not direct[row]:
                reasons.append(self.reason(encoded.x[row], encoded.unseen.get(row, NONE_UNSEEN)))
            elif len(template := self._leaf_template(leaf)) == 1 and type(template[0]) is str:
                reasons.append(template[0])
            else:
                reasons.append(self._fill(template, encoded.x[row], NONE_UNSEEN))
        return reasons

    def reason(self, row: Floats, unseen: Set[int]) -> str:
        return self._fill(self._template(self._trace(row), _missing_features(row)), row, unseen)

    def path(self, row: Floats, unseen: Set[int]) -> list[dict[str, Any]]:
        missing = _missing_features(row)
        return [
            {"node": step[0], "text": self._fill(self._template((step,), missing), row, unseen)}
            for step in self._trace(row)
        ]

    def _fill(self, template: Template, row: Floats, unseen: Set[int]) -> str:
        return "".join(
            part if isinstance(part, str) else self._phrases[part].text(row.item(part), unseen) for part in template
        )

    def _trace(self, row: Floats) -> Trace:
        return tuple(map(tuple, routing.trace(self._tree.arrays, row).tolist()))

    def _make_leaf_template(self, leaf: int) -> Template:
        firsts = self._tree.nodes["first_child"]
        steps = ((node, child - int(firsts[node]), 0) for node, child in pairwise(lineage(self._tree, leaf)))
        return self._make_template(tuple(steps), frozenset())

    def _make_template(self, trace: Trace, missing: Set[int]) -> Template:
        merged: Constraints = {}
        for constraint in self._constraints(trace, missing):
            merged = conditions.narrowed(merged, constraint)
        parts: list[str | int] = []
        for constraint in merged.values():
            parts += [" and ", *self._phrase(constraint)]
        if any(branch == FRACTIONAL for _, branch, _ in trace):
            parts.append(", so several rules share the row")
        parts = parts[1:] or ["" if self._tree.has_formulas else "every row follows the same rule"]
        return ("".join(map(str, parts)),) if all(isinstance(part, str) for part in parts) else tuple(parts)

    def _constraints(self, trace: Trace, missing: Set[int]) -> Iterator[Constraint]:
        """An empty set of labels marks a feature that could not decide a split, so the row's value is quoted."""
        for node, branch, n_undecided in trace:
            for position, split in enumerate(read_splits(self._tree, node)[: n_undecided + 1]):
                if position == n_undecided:
                    yield conditions.passing(split, branch)
                if isinstance(split, ObliqueSplit):
                    features = (term.feature for term in split.terms if term.feature in missing)
                    yield from (Constraint(feature, labels=frozenset()) for feature in features)
                elif position < n_undecided:
                    yield Constraint(split.feature, labels=frozenset())

    def _phrase(self, constraint: Constraint) -> Iterable[str | int]:
        subject, labels = constraint.subject, constraint.labels
        if isinstance(subject, int) and labels is not None:
            if not labels:
                return [subject]
            if min(len(labels), len(self._features[subject].levels) - len(labels)) > MAX_LISTED_LABELS:
                return [subject, f" (one of {len(labels)} labels)"]
        return [conditions.phrase(self._features, constraint)]


def _missing_features(row: Floats) -> frozenset[int]:
    return frozenset(np.isnan(row).nonzero()[0].tolist())


class EffectReasons:
    """For formulas and ensembles, such as `main effects on price: area is 120 (+31.2), age is 40 (-8.5)`."""

    def __init__(self, model: Model) -> None:
        target = model.schema.target
        self._is_numeric = target.kind == "numbers"
        # The keys are floats, as the slots in `Contributions.top` are.
        self._phrases = {float(slot): ValuePhrase(model, index) for slot, index in enumerate(model.used_features)}
        self._number_openings = {slot: phrase.opening for slot, phrase in self._phrases.items() if phrase.is_number}
        subjects = [[name] for name in target.names]
        for k, labels in enumerate(target.classes):
            subjects[k] = [f"the chance that {target.names[k]} is {label_text(label)}" for label in labels]
        self._openings = [[f"main effects on {subject}: " for subject in by_label] for by_label in subjects]

    def append_to(self, reasons: list[str], predictions: Predictions) -> None:
        assert predictions.contributions
        clauses, start = self._clauses(predictions.contributions.top, predictions.encoded.unseen), 0
        for row, codes in enumerate(predictions.predicted.tolist()):
            reason = reasons[row]
            for k, openings in enumerate(self._openings):
                if effects := ", ".join(filter(None, clauses[start : start + N_TOP])):
                    opening = openings[0 if self._is_numeric else int(codes[k])]
                    reason = f"{reason}; {opening}{effects}" if reason else opening + effects
                start += N_TOP
            reasons[row] = reason or "no feature moves the answer"

    def _clauses(self, top: Floats, unseen: Mapping[int, Set[int]]) -> list[str]:
        """The numbers of all rows are formatted together, which is much quicker. An unused rank has no text."""
        slots, values, sizes = top.reshape(-1, 3).T.tolist()
        amounts = wording.signed_amounts(sizes) if self._is_numeric else wording.signed_percents(sizes)
        texts, openings = wording.exact_each(values), self._number_openings
        clauses: list[str] = []
        for at, slot in enumerate(slots):
            if not sizes[at]:
                clauses.append("")
            elif slot in openings and texts[at] != "nan":
                clauses.append(f"{openings[slot]}{texts[at]} ({amounts[at]})")
            else:
                in_row = unseen.get(at // (N_TOP * len(self._openings)), NONE_UNSEEN)
                clauses.append(f"{self._phrases[slot].text(values[at], in_row)} ({amounts[at]})")
        return clauses
