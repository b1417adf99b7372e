"""A policy's decisions in words: as fields of answers, and as columns."""

from typing import Any

import numpy as np

from plaintree.explain import wording
from plaintree.explain.answers import Columns, cells_at
from plaintree.explain.reasons import NONE_UNSEEN, ValuePhrase
from plaintree.model.page import Subject
from plaintree.predict.overrides import FieldCondition, OverrideRule
from plaintree.predict.policy import Decider, Decisions
from plaintree.predict.reason_codes import NO_REASON, Reasons
from plaintree.table.encode import Encoded


class DecisionWriter:
    """Make one for a `Decider` and keep it."""

    def __init__(self, decider: Decider) -> None:
        names, finder, policy = decider.names, decider.reasons, decider.policy
        self._bands, self._codes, self._overrides = names.bands, names.codes, [*names.overrides, None]
        self._parts, self._slots, self._typical = finder.parts, finder.part_slots, finder.typical
        self._phrases = {part: ValuePhrase(decider.model, Subject(part)) for part in finder.typical}
        # For each code, a text and the feature whose number ends it. Most reasons need no more, and that is quick.
        self._openings: list[tuple[str, int | None]] = [
            (self._phrases[part].opening, part if self._phrases[part].is_number and not others else None)
            for part, *others in finder.parts
        ]
        self._openings += [(override_text(override), None) for override in policy.overrides]
        self._messages = [policy.wording.get(code) for code in names.codes] if policy.wording else []

    def add_to(self, answers: list[dict[str, Any]], decisions: Decisions, encoded: Encoded) -> None:
        found, overrides = decisions.reasons(), decisions.overrides
        scores, effects, bands = decisions.scores.tolist(), found.effects.tolist(), decisions.bands.tolist()
        for row, codes in enumerate(found.codes.tolist()):
            answer, reasons = answers[row], []
            answer["decision"], answer["score"] = self._bands[bands[row]], scores[row]
            if overrides:
                answer["override"] = self._overrides[overrides[row]]
            for rank, code in enumerate(codes):
                if code == NO_REASON:
                    break
                text, feature = self._openings[code]
                if feature is not None and (number := encoded.x.item(row, feature)) == number:
                    text += wording.exact(number)
                elif code < len(self._parts):
                    text = self._text(self._parts[code], encoded, found, row)
                reasons.append(reason := {"code": self._codes[code], "text": text, "effect": effects[row][rank]})
                if self._messages:
                    reason["message"] = self._messages[code]
            answer["reason_codes"] = reasons

    def _text(self, parts: list[int], encoded: Encoded, found: Reasons, row: int) -> str:
        """The parts that are reasons on their own or, if they count only together, those that are not typical."""
        x, unseen = encoded.x[row], encoded.unseen.get(row, NONE_UNSEEN)
        if len(parts) == 1:
            return self._phrases[parts[0]].text(x, unseen)
        effects = found.by_slot[row].tolist()
        cited = sorted((part for part in parts if effects[self._slots[part]]), key=lambda p: -effects[self._slots[p]])
        cited = cited or [part for part in parts if self._phrases[part].number(x) not in self._typical[part]] or parts
        return " and ".join([self._phrases[part].text(x, unseen) for part in cited])

    def columns(self, decisions: Decisions, as_series: bool) -> Columns:
        columns = {"decision": cells_at(self._bands, decisions.bands, as_series)}
        if decisions.overrides is not None:
            columns["override"] = cells_at(self._overrides, np.array(decisions.overrides), as_series)
        for prefix, texts in (("reason_code", self._codes), ("reason_message", self._messages)):
            if texts is self._codes or texts:
                for rank, codes in enumerate(decisions.reasons().codes.T, 1):
                    columns[f"{prefix}_{rank}"] = cells_at([*texts, None], codes, as_series)
        return columns


def override_text(override: OverrideRule) -> str:
    """It quotes no list, which a caller who may only predict must not learn."""
    return " and ".join(map(_condition_text, override.when))


def _condition_text(condition: FieldCondition) -> str:
    if condition.is_missing is not None:
        return f"{condition.field} is {'missing' if condition.is_missing else 'known'}"
    limits = " and ".join(f"{name.replace('_', ' ')} {wording.exact(end)}" for name, end in condition.limits.items())
    test = limits or ("listed" if condition.one_of else "not listed")
    return f"{condition.field} is {test}{' or missing' if condition.if_missing else ''}"
