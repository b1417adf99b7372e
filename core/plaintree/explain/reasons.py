"""Why one row got its answer from a single tree: the tests that were really applied to it."""

import math
from collections.abc import Callable, Iterable, Iterator, Set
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

LISTED_LABELS = 6
"""A reason names the row's own label instead of a longer list."""
REMEMBERED = 4096
NOTHING: Set[int] = frozenset()

Template: TypeAlias = tuple[str | int, ...]
"""Text, with a feature's number wherever the row's own value of it belongs."""
Trace: TypeAlias = tuple[tuple[int, int, int], ...]


class Statement:
    """Says what a row has for one feature."""

    def __init__(self, model: Model, feature: int) -> None:
        described = model.schema.features[feature]
        self._feature, self.opening = feature, f"{described.name} is "
        self._value_text: Callable[[float], str] = wording.exact
        self.is_number = not described.levels and described.kind != "date"
        if not self.is_number:
            self._value_text = lru_cache(REMEMBERED)(partial(wording.value_text, described))

    def of(self, value: float, unseen: Set[int]) -> str:
        if math.isnan(value):
            return self.opening + ("an unseen label" if self._feature in unseen else "missing")
        return self.opening + self._value_text(value)


class Reasons:
    def __init__(self, model: Model) -> None:
        self._tree, self._features = model.only_tree, model.schema.features
        self._statements = {feature: Statement(model, feature) for feature in model.used_features}
        self._template = lru_cache(REMEMBERED)(self._make_template)

    def of_leaf(self, leaf: int) -> Template:
        """For a complete row that first tests alone took to this leaf."""
        firsts = self._tree.nodes["first_child"]
        steps = ((node, child - int(firsts[node]), 0) for node, child in pairwise(lineage(self._tree, leaf)))
        return self._make_template(tuple(steps), frozenset())

    def of_row(self, row: Floats, unseen: Set[int]) -> str:
        return self.fill(self._template(self._trace(row), self._lacking(row)), row, unseen)

    def path(self, row: Floats, unseen: Set[int]) -> list[dict[str, Any]]:
        lacking = self._lacking(row)
        return [
            {"node": step[0], "text": self.fill(self._template((step,), lacking), row, unseen)}
            for step in self._trace(row)
        ]

    def fill(self, template: Template, row: Floats, unseen: Set[int]) -> str:
        return "".join(
            part if isinstance(part, str) else self._statements[part].of(row.item(part), unseen) for part in template
        )

    def _trace(self, row: Floats) -> Trace:
        return tuple(map(tuple, routing.trace(self._tree.arrays, row).tolist()))

    @staticmethod
    def _lacking(row: Floats) -> frozenset[int]:
        return frozenset(np.isnan(row).nonzero()[0].tolist())

    def _make_template(self, trace: Trace, lacking: Set[int]) -> Template:
        facts: Constraints = {}
        for fact in self._facts(trace, lacking):
            facts = conditions.narrowed(facts, fact)
        parts: list[str | int] = []
        for fact in facts.values():
            parts += [" and ", *self._say(fact)]
        if any(branch == FRACTIONAL for _, branch, _ in trace):
            parts.append(", so several rules share the row")
        parts = parts[1:] or ["" if self._tree.has_formulas else "every row follows the same rule"]
        return ("".join(map(str, parts)),) if all(isinstance(part, str) for part in parts) else tuple(parts)

    def _facts(self, trace: Trace, lacking: Set[int]) -> Iterator[Constraint]:
        """An empty set of labels marks a feature of which only the row's own value can be said."""
        for node, branch, passed_over in trace:
            for position, test in enumerate(read_splits(self._tree, node)[: passed_over + 1]):
                if position == passed_over:
                    yield conditions.passing(test, branch)
                if isinstance(test, ObliqueSplit):
                    yield from (
                        Constraint(of.feature, labels=frozenset()) for of in test.terms if of.feature in lacking
                    )
                elif position < passed_over:
                    yield Constraint(test.feature, labels=frozenset())

    def _say(self, fact: Constraint) -> Iterable[str | int]:
        if isinstance(fact.subject, int) and fact.labels is not None:
            others = len(self._features[fact.subject].levels) - len(fact.labels)
            if not fact.labels:
                return [fact.subject]
            if min(len(fact.labels), others) > LISTED_LABELS:
                return [fact.subject, f" (one of {len(fact.labels)} labels)"]
        return [conditions.phrase(self._features, fact)]
