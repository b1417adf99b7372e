"""Contributions as part of an answer: in full, and the main ones in words."""

from collections.abc import Callable, Mapping, Sequence, Set
from itertools import count
from typing import Any

import numpy as np

from plaintree.arrays import Floats
from plaintree.explain.answers import outcome_writer
from plaintree.explain.contributions import Contributions
from plaintree.explain.digests import EFFECT, PER_TARGET, SIZE, SLOT, VALUE, digest, predict_and_digest
from plaintree.explain.reasons import NOTHING, Statement
from plaintree.explain.wording import signed_amount, signed_percent
from plaintree.model.links import LINKS
from plaintree.model.model import Model
from plaintree.table.features import label_text


class Attribution:
    def __init__(self, model: Model, in_words: bool) -> None:
        """`in_words` gives each answer its outcome too, since that then depends on more than a leaf."""
        self._model, self._in_words, self._target = model, in_words, model.schema.target
        self._contributions = contributions = Contributions(model)
        self._used, self._outcome = np.array(model.used_features, np.int64), outcome_writer(model)
        self._names = [model.schema.features[feature].name for feature in model.used_features]
        # Keyed, since a digest gives a position as a float.
        self._statements: dict[float, Callable[[float, Set[int]], str]] = {
            slot: Statement(model, feature).of for slot, feature in enumerate(model.used_features)
        }
        kind, names = self._target.kind, self._target.names
        self._is_numbers, self._n_outputs = kind == "numbers", self._target.n_outputs
        subjects = [[name] for name in names]
        if not self._is_numbers:
            labelled = zip(names, self._target.classes, strict=True)
            subjects = [[f"the chance that {name} is {label_text(label)}" for label in of] for name, of in labelled]
        first = self._n_outputs + len(names)
        self._sentences = [
            (self._n_outputs + index, [f"main effects on {of}: " for of in own], range(at, at + PER_TARGET, EFFECT))
            for (index, own), at in zip(enumerate(subjects), count(first, PER_TARGET))
        ]
        """For each target: where a digest has its decision, how each decision opens, and where its effects start."""
        self._in_one_call: tuple[Any, ...] = ()
        if model.combine == "sum" and kind != "flags":
            arrays = contributions.tree_weights, self._used, model.cost_array
            self._in_one_call = *contributions.layout, *arrays, LINKS[model.link], model.has_formulas, kind == "classes"

    def complete(self, answers: list[dict[str, Any]], x: Floats, unseen: Mapping[int, Set[int]], in_full: bool) -> None:
        """`x` has the layout that `for_kernel` gives."""
        if self._in_one_call and not in_full and len(x) <= self._contributions.rows_at_once:
            self._put_in_words(answers, predict_and_digest(x, *self._in_one_call), unseen)
            return
        outputs = self._model.outputs(x)
        decisions = self._model.decide(outputs)
        baselines, parts = self._contributions.of(x, decisions if self._target.kind == "classes" else None)
        if self._target.kind == "flags":
            baselines, parts = np.where(decisions, baselines, 1 - baselines), parts * (2 * decisions[:, :, None] - 1)
        if self._in_words:
            self._put_in_words(answers, digest(x, self._used, outputs, decisions, parts), unseen)
        if in_full:
            for answer, baseline, own in zip(answers, baselines.tolist(), parts.tolist(), strict=True):
                each = [{name: size for name, size in zip(self._names, of, strict=True) if size} for of in own]
                answer |= {"baseline": self._by_target(baseline), "contributions": self._by_target(each)}

    def _by_target(self, values: Sequence[Any]) -> Any:
        return values[0] if len(values) == 1 else dict(zip(self._target.names, values, strict=True))

    def _put_in_words(self, answers: list[dict[str, Any]], digests: Floats, unseen: Mapping[int, Set[int]]) -> None:
        is_numbers, statements = self._is_numbers, self._statements
        amount = signed_amount if is_numbers else signed_percent
        for index, numbers in enumerate(digests.tolist()):
            answer, own_unseen = answers[index], unseen.get(index, NOTHING)
            answer |= self._outcome(numbers)
            reason = answer.get("reason")
            for decision, openings, places in self._sentences:
                clauses = []
                for at in places:
                    if size := numbers[at + SIZE]:
                        statement = statements[numbers[at + SLOT]](numbers[at + VALUE], own_unseen)
                        clauses.append(f"{statement} ({amount(size)})")
                if clauses:
                    sentence = openings[0 if is_numbers else int(numbers[decision])] + ", ".join(clauses)
                    reason = f"{reason}; {sentence}" if reason else sentence
            answer["reason"] = reason or "no feature moves the answer"
