"""Put into words why each row got its answer: the splits on its path, and the features that contributed most."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import replace
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from plaintree.arrays import Floats, Ints
from plaintree.explain import conditions, wording
from plaintree.explain.conditions import Constraint, Constraints
from plaintree.explain.lines import PageView
from plaintree.explain.text_columns import HOLE, Texts, distinct_rows, fill_holes, rounded_texts
from plaintree.model import routing
from plaintree.model.layout import CATEGORICAL, DIFFERENCE, FRACTIONAL, OBLIQUE, RATIO
from plaintree.model.model import Model
from plaintree.model.node import ObliqueSplit, lineage, read_splits
from plaintree.model.page import POINT, Subject, line_name, subject_of, used_subjects
from plaintree.predict.contributions import N_TOP
from plaintree.predict.engine import Predictions
from plaintree.predict.tally import Tally
from plaintree.table.encode import Encoded
from plaintree.table.schema import cell_feature

MAX_LISTED_LABELS = 6
"""A reason names the row's own label instead of a longer list."""
CACHED_TEXTS = 4096
NONE_UNSEEN: Set[int] = frozenset()

Template: TypeAlias = tuple[str | int, ...]
"""Text, with a feature's position wherever the row's value of that feature belongs."""
Trace: TypeAlias = tuple[tuple[int, int, int], ...]
"""The rows of `routing.trace`."""


class ValuePhrase:
    """Says what a row has for one feature or line, such as `age is 41`."""

    def __init__(self, model: Model, subject: Subject) -> None:
        schema, (index, operator, _) = model.schema, subject
        feature, column = schema.features[index], schema.origins[index][0]
        self._subject, self.opening = subject, f"{line_name(schema, subject)}{wording.zone_note(feature)} is "
        self._feature, self._codes = feature, () if operator else feature.codes
        self._code_feature = cell_feature(schema.features, index)
        is_computed = operator or column.between or column.history
        self.is_number = not (feature.levels or feature.kind == "date" or is_computed)
        """Whether a known value is written as `wording.exact` does."""
        self._value_text: Callable[[float], str] = wording.exact
        if is_computed:
            self._value_text = wording.computed
        elif not self.is_number:
            self._value_text = lru_cache(CACHED_TEXTS)(partial(wording.value_text, feature))

    def value(self, row: Floats) -> float:
        """The row's number or its label's position, or NaN."""
        index, operator, second = self._subject
        value = row.item(index)
        if operator == RATIO:
            return value / row.item(second) if row.item(second) else math.nan
        if operator:
            return value - row.item(second) if operator == DIFFERENCE else value * row.item(second)
        return value

    def code(self, row: Floats) -> int | None:
        """The position of the row's special code, if it has one."""
        return int(code) if self._codes and (code := row.item(self._code_feature)) < len(self._codes) else None

    def text(self, row: Floats, unseen: Set[int]) -> str:
        if (code := self.code(row)) is not None:
            is_part = self._feature.kind in ("whole", "category") and not self._feature.holds_codes
            lack = f"has no {self._feature.name.split()[0]} as it " if is_part else ""
            return f"{self._feature.column} {lack}is {self._codes[code]}"
        if math.isnan(value := self.value(row)):
            return self.opening + ("an unseen label" if self._subject.feature in unseen else "missing")
        return self.opening + self._value_text(value)

    def column(self, encoded: Encoded, rows: Ints) -> Texts:
        """The `text` of each of these rows."""
        x, index = encoded.x, self._subject.feature
        values = self._subject.values(x)[rows]
        codes = x[rows, self._code_feature] if self._codes else np.full(len(rows), np.nan)
        is_other = np.isnan(values) | (codes < len(self._codes))
        known = self._known_texts(values[~is_other])
        known = known._replace(distinct=list(map(self.opening.__add__, known.distinct)))
        if not is_other.any():
            return known
        rows, unseen = rows[is_other], encoded.unseen
        firsts, chosen = distinct_rows(codes[is_other], np.isin(rows, [r for r in unseen if index in unseen[r]]))
        others = Texts([self.text(x[row], unseen.get(row, NONE_UNSEEN)) for row in rows[firsts].tolist()], chosen)
        return Texts.merged([(~is_other, known), (is_other, others)], len(values))

    def _known_texts(self, values: Floats) -> Texts:
        if self._value_text is wording.computed:
            return rounded_texts(values, partial(map, wording.computed))
        firsts, codes = distinct_rows(values)
        if self.is_number:
            return Texts(wording.exact_each(values[firsts].tolist()), codes)
        return Texts(list(map(self._value_text, values[firsts].tolist())), codes)

    def number(self, row: Floats) -> float:
        """As `value`, but a special code is itself."""
        code = None if self._feature.kind not in ("number", "date") else self.code(row)
        return self.value(row) if code is None else self._feature.special[code]


class PathReasons:
    """For a single tree: the conditions that were really applied to a row, surrogates included."""

    def __init__(self, model: Model) -> None:
        self._tree, self._features = model.only_tree, model.schema.features
        self._phrases = {index: ValuePhrase(model, subject_of(model.schema, index)) for index in model.used_features}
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

    def column(self, predictions: Predictions) -> Texts:
        """The `reasons`, worded once for all rows that went the same way and have the same values to quote."""
        assert predictions.leaves is not None
        assert predictions.direct is not None
        encoded, leaves, direct = predictions.encoded, predictions.leaves, predictions.direct
        x, tests, keys = encoded.x, self._tree.arrays.tests, list[Any]([leaves, direct])
        quoting: dict[int, list[int]] = {}
        for leaf in np.flatnonzero(np.bincount(leaves[direct])).tolist():
            for index in (part for part in self._leaf_template(leaf) if isinstance(part, int)):
                quoting.setdefault(index, []).append(leaf)
        keys += [np.where(np.isin(leaves, quoting[index]), x[:, index], 0) for index in quoting]
        if len(rows := np.flatnonzero(~direct)):
            # Gaps, labels and codes settle which tests decide. A sum may not, and a shared row has no one leaf.
            used, owners = list(self._phrases), [cell_feature(self._features, i) for i in self._phrases]
            labels = {*tests["feature"][tests["kind"] == CATEGORICAL].tolist(), *set(owners).difference(used)}
            labels |= {index for index in used if self._features[index].holds_codes}
            is_alone = (leaves[rows] == FRACTIONAL) | (OBLIQUE in tests["kind"]) | np.isin(rows, list(encoded.unseen))
            gaps = np.packbits(np.isnan(x[rows][:, used]), axis=1)
            keys.append(np.zeros(len(x)))
            keys[-1][rows] = distinct_rows(np.where(is_alone, rows, -1), *gaps.T, *x[rows][:, list(labels)].T)[1]
        firsts, codes = distinct_rows(*keys)
        return Texts(self.reasons(_of_rows(predictions, firsts)), codes)

    def reason(self, row: Floats, unseen: Set[int]) -> str:
        return self._fill(self._template(self._trace(row), _missing_features(row)), row, unseen)

    def path(self, row: Floats, unseen: Set[int]) -> list[dict[str, Any]]:
        missing = _missing_features(row)
        return [
            {"node": step[0], "text": self._fill(self._template((step,), missing), row, unseen)}
            for step in self._trace(row)
        ]

    def _fill(self, template: Template, row: Floats, unseen: Set[int]) -> str:
        return "".join(part if isinstance(part, str) else self._phrases[part].text(row, unseen) for part in template)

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
        for constraint in self._once_for_a_code(merged):
            parts += [" and ", *self._phrase(constraint)]
        if any(branch == FRACTIONAL for _, branch, _ in trace):
            parts.append(", so several rules share the row")
        parts = parts[1:] or ["" if self._tree.has_formulas else "every row follows the same rule"]
        return ("".join(map(str, parts)),) if all(isinstance(part, str) for part in parts) else tuple(parts)

    def _once_for_a_code(self, merged: Constraints) -> Iterator[Constraint]:
        """All of a column's features say the same of a row that has a code, and any other shows that it has none."""
        features, quoted = self._features, set()
        owners = {cell_feature(features, i) for i in merged if isinstance(i, int) and not features[i].holds_codes}
        for index, constraint in merged.items():
            if isinstance(index, int) and features[index].codes:
                column, is_quoted = features[index].column, constraint.only_missing
                if index in owners or (is_quoted and column in quoted):
                    continue
                quoted |= {column} if is_quoted else set()
            yield constraint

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


def _of_rows(predictions: Predictions, rows: Ints) -> Predictions:
    """As much of these rows as their reasons' frames need."""
    encoded, leaves, direct = predictions.encoded, predictions.leaves, predictions.direct
    unseen = {at: encoded.unseen[row] for at, row in enumerate(rows.tolist()) if row in encoded.unseen}
    return Predictions(
        replace(encoded, x=encoded.x[rows], unseen=unseen),
        predictions.outputs[rows],
        predictions.predicted[rows],
        None if leaves is None else leaves[rows],
        None if direct is None else direct[rows],
    )


def _missing_features(row: Floats) -> frozenset[int]:
    return frozenset(np.isnan(row).nonzero()[0].tolist())


def _clause(phrase: str, amount: str) -> str:
    return f"{phrase} ({amount})"


class _Effects:
    """Words for the largest effects on each target, such as `main effects on price: area is 120 (+31.2)`."""

    def __init__(self, model: Model, subjects: Sequence[Subject]) -> None:
        target, self._positive = model.schema.target, model.positive
        self._is_numeric, self._per_row = target.kind == "numbers", N_TOP * len(target.names)
        # The keys are floats, as the slots in `Contributions.top` are.
        self._phrases = {float(slot): ValuePhrase(model, subject) for slot, subject in enumerate(subjects)}
        self._number_openings = {slot: phrase.opening for slot, phrase in self._phrases.items() if phrase.is_number}
        self._topics = [[name] for name in target.names]
        for k, labels in enumerate(model.label_texts):
            spoken = labels if self._positive is None else [labels[self._positive]] * 2
            self._topics[k] = [f"the chance that {target.names[k]} is {label}" for label in spoken]

    def _clauses(self, slots: list[float], values: list[float], amounts: list[str], encoded: Encoded) -> list[str]:
        """The numbers of all rows are formatted together, which is much quicker. Without an amount there is no text."""
        texts, openings = wording.exact_each(values), self._number_openings
        clauses: list[str] = []
        for at, slot in enumerate(slots):
            if not amounts[at]:
                clauses.append("")
            elif slot in openings and texts[at] != "nan":
                clauses.append(_clause(openings[slot] + texts[at], amounts[at]))
            else:
                row = at // self._per_row
                phrase = self._phrases[slot].text(encoded.x[row], encoded.unseen.get(row, NONE_UNSEEN))
                clauses.append(_clause(phrase, amounts[at]))
        return clauses

    def _column(
        self, paths: Texts | None, predictions: Predictions, top: Floats, amounts: list[Texts], *keys: Floats | Ints
    ) -> pl.Series:
        """`_compose` words a frame with holes for the rows that agree in `keys` and in which pieces they have.

        `top` is (rows, effects, fields), and `amounts` has the texts of each effect.
        """
        n_rows, has_amounts = len(top), [texts.filled() for texts in amounts]
        slots = np.where(has_amounts, top[:, :, 0].T, len(self._phrases)).ravel()
        slots = slots.astype(np.min_scalar_type(len(self._phrases)))  # Narrow numbers sort in linear time.
        order, ends = np.argsort(slots, kind="stable"), np.bincount(slots).cumsum()
        parts = [
            (places, phrase.column(predictions.encoded, places % n_rows))
            for phrase, places in zip(self._phrases.values(), np.split(order, ends), strict=False)
            if len(places)
        ]
        phrases, paths = Texts.merged(parts, len(slots)), paths or Texts.merged([], n_rows)
        pieces, present = [paths], [paths.filled()]
        for codes, texts, has_amount in zip(phrases.codes.reshape(-1, n_rows), amounts, has_amounts, strict=True):
            pieces += [Texts(phrases.distinct, codes), texts]
            present += [has_amount, has_amount]
        firsts, codes = distinct_rows(*np.packbits(present, axis=0), *keys)
        shown = np.array(present)[:, firsts].T
        frames = [HOLE * has_path for has_path in shown[:, 0].tolist()]
        clauses = [_clause(HOLE, HOLE) * has_amount for has_amount in shown[:, 1::2].ravel().tolist()]
        self._compose(frames, clauses, _of_rows(predictions, firsts), top[firsts, :, -1].ravel().tolist())
        return fill_holes(Texts(frames, codes), pieces, shown)

    def _compose(self, reasons: list[str], clauses: list[str], predictions: Predictions, rivals: list[float]) -> None:
        """Add to each row's reason its clauses, and the words around them. A page may have a rival for each clause."""
        raise NotImplementedError

    def _with_effects(self, reason: str, topic: str, clauses: list[str]) -> str:
        if effects := ", ".join(filter(None, clauses)):
            return f"{reason}{'; ' if reason else ''}main effects on {topic}: {effects}"
        return reason


class EffectReasons(_Effects):
    """For ensembles, and formulas that are no page: the largest contributions."""

    def __init__(self, model: Model) -> None:
        super().__init__(model, used_subjects(model))
        self._amounts = wording.signed_amounts if self._is_numeric else wording.signed_percents

    def append_to(self, reasons: list[str], predictions: Predictions) -> None:
        assert predictions.contributions
        slots, values, sizes = predictions.contributions.top.reshape(-1, 3).T.tolist()
        amounts = self._amounts(sizes)
        if not all(sizes):
            amounts = [amount if size else "" for amount, size in zip(amounts, sizes, strict=True)]
        self._compose(reasons, self._clauses(slots, values, amounts, predictions.encoded), predictions, [])

    def column(self, paths: Texts | None, predictions: Predictions) -> pl.Series:
        """As `append_to`, for many rows."""
        assert predictions.contributions
        top = predictions.contributions.top.reshape(-1, self._per_row, 3)
        sizes = top[:, :, 2].T.ravel()
        texts = Texts.merged([(sizes != 0, rounded_texts(sizes[sizes != 0], self._amounts))], len(sizes))
        amounts = [Texts(texts.distinct, codes) for codes in texts.codes.reshape(self._per_row, -1)]
        return self._column(paths, predictions, top, amounts, *(() if self._is_numeric else predictions.predicted.T))

    def _compose(self, reasons: list[str], clauses: list[str], predictions: Predictions, rivals: list[float]) -> None:
        start = 0
        for row, codes in enumerate(predictions.predicted.tolist()):
            reason = reasons[row]
            for k, topics in enumerate(self._topics):
                topic = topics[0 if self._is_numeric else int(codes[k])]
                reason = self._with_effects(reason, topic, clauses[start : start + N_TOP])
                start += N_TOP
            reasons[row] = reason or "no feature moves the answer"


@lru_cache(CACHED_TEXTS)
def _against(own: int, rival: int) -> str:
    return "" if own == rival else f"{wording.signed(own)} against {wording.signed(rival)} points"


class PageReasons(_Effects):
    """For a page: the rule's start, and the lines with the largest amounts, as the page would print them.

    Of several classes, the predicted one is set against its nearest rival, since only differences in points count.
    """

    def __init__(self, model: Model) -> None:
        self._view, self._names = (view := PageView(model)), model.schema.target.names
        subjects = [line.subject for line in view.page.lines]
        super().__init__(model, subjects)
        self._tally, self._bounds = Tally(model, subjects), model.bound_array.tolist()
        self._has_rival = not self._is_numeric and self._positive is None
        self._labels = [] if self._is_numeric else model.label_texts[0]
        self._quotes = [view.quoter(k) for k in range(len(self._names))]
        self._readers = [view.value_reader(slot) for slot in range(len(subjects))]
        self._starts = [""] * (len(view.starts) + 1)  # By node. The last is for FRACTIONAL.
        self._start_against = lru_cache(CACHED_TEXTS)(self._make_start_against)
        if len(view.starts) > 1 and not self._has_rival:
            self._starts[:-1] = (f" (start: {view.start_phrase(start)})" for start in view.starts)

    def append_to(self, reasons: list[str], predictions: Predictions) -> None:
        top = self._tally.largest(predictions)
        slots, values, scores, _, _ = fields = top.reshape(-1, 5).T.tolist()
        if self._has_rival:
            pairs = zip(scores, fields[3], strict=True)
            amounts = [_against(round((lead + rival) / POINT), round(rival / POINT)) for lead, rival in pairs]
        elif len(self._quotes) == 1:
            amounts = list(map(self._quotes[0], scores))
        else:
            amounts = [self._quotes[at % self._per_row // N_TOP](score) for at, score in enumerate(scores)]
        self._compose(reasons, self._clauses(slots, values, amounts, predictions.encoded), predictions, fields[4])

    def column(self, paths: Texts | None, predictions: Predictions) -> pl.Series:
        """As `append_to`, for many rows."""
        assert predictions.leaves is not None
        top, predicted, amounts = self._tally.largest(predictions), predictions.predicted, []
        for k, quote in enumerate(self._quotes):
            leads, rivals = top[:, k, :, 2].T.ravel(), top[:, k, :, 3].T
            if self._has_rival:
                points = np.rint(np.array([leads + rivals.ravel(), rivals.ravel()]) / POINT)
                firsts, codes = distinct_rows(*points)
                texts = Texts([_against(int(own), int(rival)) for own, rival in points.T[firsts].tolist()], codes)
            else:
                texts = rounded_texts(leads, partial(map, quote))
            amounts += [Texts(texts.distinct, codes) for codes in texts.codes.reshape(N_TOP, -1)]
        keys = [predicted[:, 0], top[:, 0, 0, 4]] if self._has_rival else []
        keys += [predicted[:, k] == end for k, ends in enumerate(self._bounds) for end in ends]
        return self._column(paths, predictions, top.reshape(-1, self._per_row, 5), amounts, predictions.leaves, *keys)

    def _compose(self, reasons: list[str], clauses: list[str], predictions: Predictions, rivals: list[float]) -> None:
        assert predictions.leaves is not None
        predicted, start = predictions.predicted.tolist(), 0
        for row, leaf in enumerate(predictions.leaves.tolist()):
            reason = reasons[row] + self._starts[leaf]
            for k, topics in enumerate(self._topics):
                topic = topics[0]
                if self._has_rival:
                    own, rival = int(predicted[row][0]), int(rivals[start])
                    topic = f"{topics[own]} rather than {self._labels[rival]}"
                    reason += self._start_against(leaf, own, rival) if leaf > 0 else ""
                reason = self._with_effects(reason, topic, clauses[start : start + N_TOP])
                if self._bounds and predicted[row][k] in self._bounds[k]:
                    end = "lowest" if predicted[row][k] == self._bounds[k][0] else "highest"
                    reason += f"{'; ' if reason else ''}{self._names[k]} is held at its {end} in training"
                start += N_TOP
            reasons[row] = reason or "no line moves the answer"

    def _make_start_against(self, leaf: int, own: int, rival: int) -> str:
        first, second = (wording.signed(round(score / POINT)) for score in self._view.page.starts[leaf, [own, rival]])
        return f" (start: {first} against {second} points)"

    def _sum_numbers(self, predictions: Predictions) -> Floats:
        """(rows, lines + 2, outputs): the start, each line's amount and the total, as the page shows them."""
        starts, amounts = self._tally.whole(predictions)
        return self._view.shown(np.hstack([starts[:, None], amounts, (starts + amounts.sum(axis=1))[:, None]]))

    def sums(self, predictions: Predictions) -> list[dict[str, Any]]:
        """A `Sum`, as a plain dictionary, for each row."""
        return list(map(self.sum_of, predictions.encoded.x, self._sum_numbers(predictions).tolist()))

    def sum_of(self, row: Floats, numbers: list[list[float]]) -> dict[str, Any]:
        view, lines, (start, *amounts, total) = self._view, [], numbers
        for name, phrase, read, amount in zip(view.names, self._phrases.values(), self._readers, amounts, strict=True):
            value = phrase.number(row)
            lines.append({"feature": name, "value": None if math.isnan(value) else read(value), "amount": amount})
        held = any(not low <= number <= high for number, (low, high) in zip(total, self._bounds, strict=False))
        parts = {"start": start, "lines": lines, "total": total, "held": held}
        return {"combine": view.combine, "outputs": view.outputs} | parts

    def sum_columns(self, predictions: Predictions) -> dict[str, Floats]:
        """The numbers of `sums`, as the columns of a table."""
        view, numbers = self._view, self._sum_numbers(predictions).transpose(2, 1, 0)
        suffixes = [f"_{name}" for name in view.outputs] if len(view.outputs) > 1 else [""]
        columns: dict[str, Floats] = {}
        for suffix, by_part in zip(suffixes, numbers, strict=True):
            names = [f"start{suffix}", *(f"amount{suffix}_{name}" for name in view.names), f"total{suffix}"]
            columns |= zip(names, by_part, strict=True)
        return columns
