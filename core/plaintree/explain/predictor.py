"""Rows in, answers with reasons out. Every way of asking for a prediction comes through here."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from plaintree.arrays import Floats, for_kernel
from plaintree.errors import InputError
from plaintree.explain import wording
from plaintree.explain.answers import outcomes
from plaintree.explain.attribution import Attribution
from plaintree.explain.extras import Extra, read_for
from plaintree.explain.narrowing import Narrowing
from plaintree.explain.reasons import NOTHING, REMEMBERED, Reasons, Template
from plaintree.explain.rules import rule_ids
from plaintree.explain.traffic import Watcher
from plaintree.model import routing
from plaintree.model.layout import FRACTIONAL, OBLIQUE
from plaintree.model.model import Model
from plaintree.model.node import Node, NumericSplit, build_tree
from plaintree.table.encode import Encoded, Encoder
from plaintree.table.features import Target
from plaintree.table.schema import Schema


class Predictor:
    """Make one for a model and keep it: it remembers what it has put into words. Treat answers as read-only."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.encoder = Encoder(model.schema, model.used_features)
        self._tree = model.trees[0] if len(model.trees) == 1 else None
        self._by_contributions = self._tree is None or model.has_formulas
        self._narrowing = Narrowing(model) if len(model.joins) > 1 else None
        fields = ["prediction", *["probabilities"] * bool(model.schema.target.classes), "rule", "support"]
        self._unanswered = dict.fromkeys(fields)
        if self._tree:
            self._reasons, self._rule_ids = Reasons(model), rule_ids(self._tree)
            self._has_linear_tests = bool((self._tree.arrays.tests["kind"] == OBLIQUE).any())
            self._leaf = lru_cache(REMEMBERED)(self._describe_leaf)

    def answer(
        self,
        rows: list[dict[str, Any]],
        *,
        explain: bool = False,
        absent_as_missing: bool = False,
        skip_errors: bool = False,
        watch: Watcher | None = None,
        extras: Sequence[Extra] = (),
    ) -> list[dict[str, Any]]:
        """An `Answer`, as a plain dictionary, for each record."""
        encoded = self.encoder.records(rows, absent_as_missing)
        readings = read_for(extras, lambda of: of.records(rows, absent_as_missing), encoded) if extras else ()
        if encoded.faults and not skip_errors:
            raise InputError.in_rows(encoded.faults)
        return self.answer_encoded(encoded, explain, watch, readings)

    def answer_encoded(
        self,
        encoded: Encoded,
        explain: bool = False,
        watch: Watcher | None = None,
        readings: Sequence[tuple[Extra, Encoded]] = (),
    ) -> list[dict[str, Any]]:
        x = for_kernel(encoded.x)
        answers: list[dict[str, Any]]
        answers = self._from_tree(x, encoded) if self._tree else [self._unanswered.copy() for _ in x]
        if self._by_contributions or explain:
            self._attribution.complete(answers, x, encoded.unseen, explain)
        if explain and self._tree:
            for index, answer in enumerate(answers):
                answer["path"] = self._reasons.path(x[index], encoded.unseen.get(index, NOTHING))
        if self._narrowing:
            self._narrowing.complete(answers, x, encoded.unseen, explain)
        for extra, own in readings:
            for answer, fields in zip(answers, extra.fields(own), strict=True):
                answer |= fields
        for answer in answers:
            answer["warnings"] = []
        for index, notices in encoded.notices.items():
            answers[index]["warnings"] = [notice.model_dump() for notice in notices]
        for fault in reversed(encoded.faults):
            answers[fault.row or 0] = {"prediction": None, "warnings": [], "error": fault.model_dump()}
        if watch:
            watch(encoded, answers)
        return answers

    @cached_property
    def _attribution(self) -> Attribution:
        return Attribution(self.model, self._by_contributions)

    def _from_tree(self, x: Floats, encoded: Encoded) -> list[dict[str, Any]]:
        assert self._tree
        leaves, plain = routing.find_leaves(self._tree.arrays, x)
        if self._has_linear_tests:  # Their term stands in for a missing value without a trace in the path.
            plain &= ~np.isnan(x[:, self.model.used_features]).any(axis=1)
        answers = []
        for index, (leaf, is_plain) in enumerate(zip(leaves.tolist(), plain.tolist(), strict=True)):
            if leaf == FRACTIONAL:
                answer = outcomes(self.model, self.model.outputs(x[index : index + 1]))[0]
                answer |= {"rule": None, "support": None}
            else:
                shared, template = self._leaf(leaf)
                answer = shared.copy()
            if not is_plain:
                answer["reason"] = self._reasons.of_row(x[index], encoded.unseen.get(index, NOTHING))
            elif len(template) > 1 or not isinstance(template[0], str):
                answer["reason"] = self._reasons.fill(template, x[index], NOTHING)
            answers.append(answer)
        return answers

    def _describe_leaf(self, leaf: int) -> tuple[dict[str, Any], Template]:
        assert self._tree
        template = self._reasons.of_leaf(leaf)
        answer = outcomes(self.model, self.model.linked(self._tree.values[leaf : leaf + 1]))[0]
        support = wording.count(self._tree.nodes[leaf]["rows"])
        return answer | {"rule": int(self._rule_ids[leaf]), "support": support, "reason": template[0]}, template


def warm_up() -> None:
    """Load, or compile, the kernels that predictions need."""
    leaves = [Node(np.array([value]), 1, 1) for value in (0.0, 1.0)]
    tree = build_tree(Node(np.array([0.5]), 2, 2, [NumericSplit(0, 0.5)], children=leaves))
    schema = Schema.numeric(["x"], Target(kind="numbers", names=("y",)))
    classes = Schema.numeric(["x"], Target(kind="classes", names=("y",), classes=((0,),)))
    summed = Model(classes, [tree, tree], [0.5, 0.5], link="softmax")
    for model in (Model(schema, [tree]), summed, replace(summed, combine="median")):
        for explain in (False, True):
            Predictor(model).answer([{"x": 1}, {"x": None}], explain=explain)
