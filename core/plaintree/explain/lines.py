"""A page's amounts and lines as a reader meets them: in points, factors or the target's unit, with labels and dates."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from plaintree.arrays import Floats
from plaintree.explain import wording
from plaintree.model.layout import OPERATORS
from plaintree.model.model import Model
from plaintree.model.page import DOUBLING, POINT, Group, Line, line_name, read_page
from plaintree.table.schema import DatePart, Label

EXACT_DIGITS = 10
"""Further digits of a page's largest amount are rounding error."""
PRINTED_DIGITS = 4
"""Of the largest amount, where the amounts are not round."""
MAX_NAMED = 28
"""The largest group of labels is called "any other" if naming them takes more characters."""

_LARGEST_LOG = 300
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d*[1-9])?")


class Knot(BaseModel):
    at: float | str = Field(description="A number, or an ISO date.")
    effect: list[float]


class LabelGroup(BaseModel):
    labels: list[Label]
    effect: list[float]


class Entry(BaseModel):
    value: str = Field(examples=["17 or more"])
    amounts: list[str] = Field(description="One for each of the page's `headings`.", examples=[["-28"]])


class PageLine(BaseModel):
    """The amount that one feature adds, for every rule. Each list of numbers follows the page's `outputs`."""

    feature: str = Field(description="The line's name.", examples=["Amount / Price"])
    columns: list[str] = Field(description="One, or the two that `operator` joins.")
    parts: list[DatePart | None] = Field(description="For each column that is a datetime, which part of it is taken.")
    operator: Literal["/", "-", "*"] | None = Field(description="A division by 0 is missing.")
    knots: list[Knot] = Field(
        description="For a number, rising. Go evenly between two, and stay level beyond the ends."
    )
    groups: list[LabelGroup] = Field(description="Labels, or a number's special codes.")
    other: list[float] | None = Field(description="For labels: the effect of any that no group lists.")
    other_labels: list[Label] = Field(description="Those of them that training saw.")
    missing: list[float] = Field(description="The effect of a missing value, or of a label that training never saw.")
    recurrence: float | None = Field(description="The share of the page's `refits` that had this line too.")
    only_missing: bool = Field(description="Whether it has no effect unless the value is missing.")
    entries: list[Entry] = Field(description="The line as it is printed. The last is for a missing value.")


class LineRecurrence(BaseModel):
    """How often each line came back when the model was fitted again on resampled rows."""

    model_config = ConfigDict(allow_inf_nan=False)

    refits: int = Field(ge=1)
    lines: dict[str, float] = Field(description="By the line's name, the share of the refits that had it.")


class PageView:
    """A page as it is read: of two classes only the positive one, and never a class that is always 0."""

    def __init__(self, model: Model) -> None:
        self.model, self.page, target = model, (page := read_page(model)), model.schema.target
        self.combine, self.names = page.combine, [line_name(model.schema, line.subject) for line in page.lines]
        scores = [own for line in page.lines for own in (*line.amounts, *(own for _, own in line.groups), line.missing)]
        effects, starts = np.reshape(scores, (-1, target.n_outputs)), page.starts[model.only_tree.is_leaf]
        self.reference, self.columns = None, list(range(target.n_outputs))
        if self.combine == "points" and model.positive is not None:
            self.reference, self.columns = 1 - model.positive, [model.positive]
        elif self.combine == "points":
            self.columns = np.flatnonzero(effects.any(axis=0) | starts.any(axis=0)).tolist() or self.columns
        names = model.label_texts[0] if target.kind == "classes" else target.names
        self.outputs = [names[k] for k in self.columns]
        self.starts = self.shown(page.starts)
        """(nodes, outputs)"""
        effects, starts = self.shown(effects), self.shown(starts)
        least = {"points": 0, "product": 2}.get(self.combine)
        self.decimals = [_decimals(column, least) for column in effects.T]
        self.start_decimals = [_decimals(column, 0 if self.combine == "points" else None) for column in starts.T]
        self.is_rounded = not all(
            np.allclose(column.round(decimals), column, 1e-9, 0)
            for amounts, by_output in ((effects, self.decimals), (starts, self.start_decimals))
            for column, decimals in zip(amounts.T, by_output, strict=True)
        )
        """Whether the printed amounts lack digits that the model computes with."""

    def shown(self, scores: Floats) -> Floats:
        """Scores, whose last axis has every output, as the page's points, factors or amounts."""
        if self.reference is not None:
            scores = scores - scores[..., self.reference, None]
        scores = scores[..., self.columns]
        if self.combine == "points":
            return np.asarray((scores / POINT).round(EXACT_DIGITS - 2) + 0.0)
        amounts = np.exp(scores.clip(max=_LARGEST_LOG)) if self.combine == "product" else scores
        with np.errstate(all="ignore"):
            scales = 10.0 ** (EXACT_DIGITS - np.floor(np.log10(np.abs(amounts))))
            tidy = np.where(
                scales < 1, (amounts * scales).round() * (1 / scales).round(), (amounts * scales).round() / scales
            )
        return np.where(np.isfinite(tidy), tidy, amounts) + 0.0

    def amount_text(self, amount: float, output: int = 0) -> str:
        decimals = self.decimals[output]
        return f"× {amount:.{decimals}f}" if self.combine == "product" else wording.signed(round(amount, decimals))

    def amount_texts(self, scores: Floats) -> list[str]:
        return [self.amount_text(amount, k) for k, amount in enumerate(self.shown(scores).tolist())]

    def start_texts(self, start: Floats) -> list[str]:
        texts = map(wording.signed, map(round, start.tolist(), self.start_decimals))
        return [text if self.combine == "points" else text.removeprefix("+") for text in texts]

    def start_phrase(self, start: Floats) -> str:
        """Such as `-22 points`, or `3.5 for width, 12 for height`."""
        first, *others = self.start_texts(start)
        texts = [first + " points" * (self.combine == "points"), *others]
        pairs = zip(texts, self.outputs, strict=True)
        return ", ".join(f"{text} for {wording.quoted(name)}" for text, name in pairs) if others else texts[0]

    def quoter(self, output: int) -> Callable[[float], str]:
        """A quick function from a score to its amount in a reason. It gives no text if that rounds to no effect."""
        step, neutral = 10.0 ** -self.decimals[output], self.amount_text(float(self.combine == "product"), output)

        @lru_cache(4096)
        def text(steps: int) -> str:
            amount = self.amount_text(steps * step, output)
            if amount == neutral:
                return ""
            return f"{amount} point{'s' * (abs(steps * step) != 1)}" if self.combine == "points" else amount

        if self.combine == "product":
            return lambda score: text(round(math.exp(min(score, _LARGEST_LOG)) / step))
        unit = step * POINT if self.combine == "points" else step
        return lambda score: text(round(score / unit))

    def value_reader(self, slot: int) -> Callable[[float], Label]:
        """A function from a line's known value, in which a label is its position, to that value in JSON."""
        index, operator, _ = self.page.lines[slot].subject
        feature = self.model.schema.features[index]
        if operator or not (feature.levels or feature.kind == "date"):
            return lambda value: value if math.isfinite(value) else str(value)
        if not feature.levels:
            return partial(wording.value_text, feature)
        labels = self._labels[slot]
        return lambda value: labels[int(value)]

    @cached_property
    def _labels(self) -> list[Sequence[Label]]:
        """For each line, what its groups' codes stand for, in their JSON type."""
        schema, labels = self.model.schema, list[Sequence[Label]]()
        for line in self.page.lines:
            column, levels = schema.origins[line.subject.feature][0], schema.features[line.subject.feature].levels
            if column.type == "boolean":
                labels.append([False, True])
            elif column.parts and not levels:
                labels.append(column.codes)
            elif all(map(_PLAIN_NUMBER.fullmatch, levels)):
                labels.append([wording.count(float(level)) for level in levels or column.special])
            else:
                labels.append(levels)
        return labels

    @cached_property
    def recurrence(self) -> LineRecurrence | None:
        with suppress(ValidationError):  # The details of an imported document may have any shape.
            return LineRecurrence.model_validate(self.model.details.get("line_recurrence"))
        return None

    @cached_property
    def steps(self) -> list[str]:
        """What to do with the rules, then with any lines, then with any total."""
        if not self.names:
            return ["Find your rule.", *([self._last_step()] if self.combine == "points" else [])]
        add = "Multiply by one factor" if self.combine == "product" else "Add one amount"
        each = f", for each {'class' if self.combine == 'points' else 'target'}" if len(self.outputs) > 1 else ""
        add += f" from each line{each}."
        if any(len(line.knots) > 1 for line in self.page.lines):
            pace = "at a steady rate" if self.combine == "product" else "evenly"
            add += f" Between two listed values go {pace}; beyond the ends, stay at the end."
        start = "your rule" if len(self.starts) > 1 else self.start_phrase(self.starts[0])
        return [f"Start from {start}.", add, self._last_step()]

    def _last_step(self) -> str:
        if self.combine == "points" and self.model.positive is not None:
            return f"Read off the chance: 0 points are 50%, and every {DOUBLING} points double the odds."
        if self.combine == "points":
            others = [wording.quoted(label) for label in self.model.label_texts[0] if label not in self.outputs]
            always = f", and {' and '.join(others)} always {'has' if len(others) == 1 else 'have'} 0" * bool(others)
            return (
                f"The class with the most points is the likeliest{always}. Every {DOUBLING} points of a lead double "
                "the odds of one class against another."
            )
        if self.model.bounds is None:
            return "The result is the answer."

        def end_text(end: float) -> str:
            short = float(f"{end:.6g}") if abs(end) < 1e5 else round(end, 0)
            return "about " * (short != end) + number_text(short)

        spans = [" and ".join(map(end_text, ends)) for ends in self.model.bounds.tolist()]
        if len(spans) > 1:
            spans = [f"{span} for {name}" for span, name in zip(spans, self.outputs, strict=True)]
        return f"The result is the answer, but it stays between {', and between '.join(spans)}, as in training."

    @cached_property
    def lines(self) -> list[PageLine]:
        return [self._describe(slot, line) for slot, line in enumerate(self.page.lines)]

    def _describe(self, slot: int, line: Line) -> PageLine:
        (index, operator, second), labels, read = line.subject, self._labels[slot], self.value_reader(slot)
        origins = [self.model.schema.origins[feature] for feature in ([index, second] if operator else [index])]
        groups = [
            LabelGroup(labels=[labels[code] for code in codes], effect=self.shown(own).tolist())
            for codes, own in self.ordered_groups(line)
        ]
        missing, other = self.shown(line.missing).tolist(), None
        if not len(line.knots):  # A label that training never saw is listed nowhere, so `other` must hold for it.
            other = next((group for group in groups if group.effect == missing), LabelGroup(labels=[], effect=missing))
            groups = [group for group in groups if group is not other]
        knots = zip(line.knots.tolist(), self.shown(line.amounts).tolist(), strict=True)
        return PageLine(
            feature=self.names[slot],
            columns=[column.name for column, _ in origins],
            parts=[part for _, part in origins],
            operator=OPERATORS[operator] or None,
            knots=[Knot(at=read(at), effect=effect) for at, effect in knots],
            groups=groups,
            other=other and other.effect,
            other_labels=other.labels if other else [],
            missing=missing,
            recurrence=self.recurrence and self.recurrence.lines.get(self.names[slot]),
            only_missing=not line.entries[:-1].any(),
            entries=[Entry(value=value, amounts=self.amount_texts(own)) for value, own in self._entries(line)],
        )

    def ordered_groups(self, line: Line) -> list[Group]:
        """Ordered labels and codes keep their order. Others rise with their amounts, but "any other" is last."""
        if len(line.knots) or self._is_ordered(line):
            return list(line.groups)
        rest = self._rest(line)
        return sorted(line.groups, key=lambda group: (group is rest, self.shown(group.amounts).tolist()))

    def entry_scores(self, line: Line) -> Floats:
        """(entries, every output), in the order in which they are printed."""
        return np.vstack([line.amounts, *(own for _, own in self.ordered_groups(line)), line.missing])

    def _is_ordered(self, line: Line) -> bool:
        """Weekdays and months are categories to a learner, but a reader knows their order."""
        schema, index = self.model.schema, line.subject.feature
        return schema.features[index].kind != "category" or schema.origins[index][1] is not None

    def _rest(self, line: Line) -> Group | None:
        """The group whose labels are too many to name."""
        feature, largest = self.model.schema.features[line.subject.feature], max(line.groups, key=_n_codes)
        is_long = sum(len(feature.levels[code]) + 2 for code in largest.codes) > MAX_NAMED
        return largest if len(largest.codes) > 1 and is_long else None

    def _entries(self, line: Line) -> list[tuple[str, Floats]]:
        schema, (index, operator, _) = self.model.schema, line.subject
        feature, (column, _) = schema.features[index], schema.origins[index]
        is_date = feature.kind == "date" and not operator
        values = [wording.value_text(feature, at) if is_date else number_text(at) for at in line.knots.tolist()]
        if len(values) == 1:
            values[0] = "any date" if is_date else "any number"
        elif values:
            values[0] += " or earlier" if is_date else " or less"
            values[-1] += " or later" if is_date else " or more"
        entries = list(zip(values, line.amounts, strict=True))
        rest = None if values or self._is_ordered(line) else self._rest(line)
        for group in self.ordered_groups(line):
            if values:
                text = "code " + ", ".join(column.codes[code] for code in group.codes)
            elif group is rest:
                text = "any other" if len(line.groups) > 1 else "any label"
            else:
                text = _labels_text(feature.levels, group.codes, self._is_ordered(line))
            entries.append((text, group.amounts))
        return [*entries, ("missing", line.missing)]


def _n_codes(group: Group) -> int:
    return len(group.codes)


def _decimals(amounts: Floats, least: int | None) -> int:
    """The decimal places that round amounts need, or else those of `PRINTED_DIGITS`. Negative for tens and more."""
    magnitude = math.floor(math.log10(np.abs(amounts).max(initial=0) or 1))
    fewest = 1 - magnitude if least is None else least
    for decimals in range(fewest, min(6 - magnitude, 300)):
        if np.allclose(amounts.round(decimals), amounts, 1e-9, 0):
            return decimals
    return min(max(fewest, PRINTED_DIGITS - 1 - magnitude), 300)


def number_text(number: float, digits: int | None = None) -> str:
    """Exact, or to significant `digits`. Thousands are separated from 10,000 on, so that a year stays as it is."""
    number = number if digits is None else float(f"{number:.{digits}g}")
    return wording.signed(number).removeprefix("+") if abs(number) >= 10_000 else wording.exact(number)


def _labels_text(levels: Sequence[str], codes: Sequence[int], is_ordered: bool) -> str:
    """Three or more neighbours among ordered labels read as `S through XL`."""
    runs = np.split(codes, np.flatnonzero(np.diff(codes) > int(is_ordered)) + 1)
    names = [[wording.quoted(levels[code]) for code in run] for run in runs]
    return ", ".join(f"{run[0]} through {run[-1]}" if len(run) > 2 else ", ".join(run) for run in names)
