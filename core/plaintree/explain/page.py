"""A single tree as a page that a person can check by hand: find your rule, then add one amount from each line."""

from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from plaintree.explain import conditions, summary, wording
from plaintree.explain.conditions import Condition
from plaintree.explain.examples import WorkedExample, worked_example
from plaintree.explain.lines import Entry, PageLine, PageView, number_text
from plaintree.explain.pictures.tree_view import TreeView
from plaintree.explain.rules import Rule, list_rules, shared_notes
from plaintree.model.layout import RATIO
from plaintree.model.model import AVERAGE, Model, typical_outputs
from plaintree.model.node import child_ids
from plaintree.model.page import DOUBLING, PageCombine

ALSO_MISSING = "*"
EVERY_ROW = "every row"
MAX_CHANCES = 12
MAX_OUTLINED = 64
"""More rules than this are listed one by one."""


class PageRule(BaseModel):
    id: int
    conditions: list[Condition] = Field(description="All must hold.")
    start: list[float] = Field(description="For each of `outputs`. For plain rules of classes, the probabilities.")
    support: float = Field(description="The training rows that it covers.")
    text: str = Field(description="The conditions as they are printed.")
    amounts: list[str] = Field(description="The start as it is printed, for each of the page's `headings`.")
    outcome: str = Field(
        description="On a page with lines, how its training rows turned out.", examples=["43% were bad"]
    )


class OutlineRow(BaseModel):
    depth: int = Field(description="How far it is indented. It applies only under the nearest row that is less so.")
    text: str
    rule: int | None = Field(description="The rule at which the path ends, if it does here.")


class PageListing(BaseModel):
    """Take the start of the rule that holds, and combine it with one effect from each line."""

    combine: PageCombine = Field(
        description="`sum`: start plus effects. `product`: start times effects, and between knots a factor changes at "
        "a steady rate. `points`: start plus effects are a class's points, and its odds are `2 ** (points / doubling)`."
    )
    outputs: list[str] = Field(description="The targets or classes. With `points`, a class that is left out has 0.")
    doubling: int | None = Field(description="So many points double the odds.")
    range: list[float] | None = Field(description="The least and the greatest answer, for one numeric target.")
    ranges: list[list[float]] | None = Field(description="The same for each of `outputs`, however many.")
    rules: list[PageRule]
    lines: list[PageLine] = Field(description="The most important first.")
    refits: int | None = Field(description="The fits on resampled rows behind each line's `recurrence`.")
    title: str = Field(examples=["The chance that Status is bad"])
    training: str = Field(description="The training rows, in words.")
    steps: list[str] = Field(description="What to do with the rules, then with any lines, then with any total.")
    outline: list[OutlineRow] = Field(description="The rules as they are printed: as a tree, if they share conditions.")
    headings: list[str] = Field(description="What the printed amounts are of.")
    chances: list[Entry] = Field(description="For the points of two classes: totals, with their chances.")
    decimals: list[int] = Field(description="For each of `outputs`, the decimal places of the lines' printed amounts.")
    example: WorkedExample | None = Field(description="A made-up case, worked through. Null without lines.")
    notes: list[str]
    text: str = Field(default="", description="The whole page, for a font of fixed width.")

    def __str__(self) -> str:
        return self.text

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(self.text)


def list_page(model: Model) -> PageListing:
    """Raises InputError for an ensemble, and for a tree with terms below its root."""
    return PageWriter(PageView(model)).listing()


class PageWriter:
    def __init__(self, view: PageView) -> None:
        self._view, self._model, self._target = view, view.model, view.model.schema.target
        self._is_points, self._has_lines = view.combine == "points", bool(view.names)
        self._are_chances = self._target.kind != "numbers" and not self._is_points
        self._printed = list(range(len(view.outputs)))
        if self._are_chances and self._target.kind == "classes" and self._model.positive is not None:
            self._printed = [self._model.positive]
        tree = self._model.only_tree
        self._averages = typical_outputs(self._model) if AVERAGE.format(0) in tree.statistics else None

    def listing(self) -> PageListing:
        view, bounds = self._view, self._model.bounds
        rules = [self._rule(rule) for rule in list_rules(self._model).rules]
        outcome, rows = self._outcome(0), wording.rows_text(self._model.only_tree.nodes["rows"][0])
        outline, steps = self._outline(rules), list(view.steps)
        if any(row.depth for row in outline):
            steps[0] += " At each indent, follow the condition that holds."
        listing = PageListing(
            combine=view.combine,
            outputs=view.outputs,
            doubling=DOUBLING if self._is_points else None,
            range=bounds[0].tolist() if bounds is not None and len(bounds) == 1 else None,
            ranges=None if bounds is None else bounds.tolist(),
            rules=rules,
            lines=view.lines,
            refits=view.recurrence and view.recurrence.refits,
            title=self._title(),
            training=f"Fitted on {rows} ({outcome})." if outcome else f"Fitted on {rows}.",
            steps=steps,
            outline=outline,
            headings=self._headings(),
            chances=self._chances(),
            decimals=view.decimals,
            example=worked_example(view),
            notes=self._notes(outline),
        )
        listing.text = summary.format_page(listing.model_dump())
        return listing

    def _rule(self, rule: Rule) -> PageRule:
        view, start = self._view, self._view.starts[rule.node]
        text = " and ".join(map(_starred, rule.conditions))
        if rule.missing and any(condition.if_missing not in ("holds", "fails") for condition in rule.conditions):
            text += f". {rule.missing}"
        amounts = [wording.percent(start[k]) for k in self._printed] if self._are_chances else view.start_texts(start)
        return PageRule(
            id=rule.id,
            conditions=rule.conditions,
            start=start.tolist(),
            support=rule.support,
            text=text or EVERY_ROW,
            amounts=amounts,
            outcome=self._outcome(rule.node) if self._has_lines else "",
        )

    def _outline(self, rules: list[PageRule]) -> list[OutlineRow]:
        """Long rules repeat each other's conditions, which a tree says once."""
        every = [condition for rule in rules for condition in rule.conditions]
        is_plain = all(condition.if_missing in ("holds", "fails") for condition in every)
        if not is_plain or len(rules) > MAX_OUTLINED or max(len(rule.conditions) for rule in rules) <= 2:
            return [OutlineRow(depth=0, text=rule.text, rule=rule.id) for rule in rules]
        tree, rows = TreeView(self._model), []
        pending = [(child, 0) for child in reversed(child_ids(tree.tree, 0))]
        while pending:
            node, depth = pending.pop()
            text = _starred(conditions.describe(tree.features, tree.narrowed_constraint(node)))
            rows.append(
                OutlineRow(depth=depth, text=text, rule=tree.first_rules[node] if tree.tree.is_leaf[node] else None)
            )
            pending += [(child, depth + 1) for child in reversed(child_ids(tree.tree, node))]
        return rows

    def _outcome(self, node: int) -> str:
        if self._averages is None or len(self._target.names) > 1:
            return ""
        averages = self._averages[node]
        if self._target.kind == "numbers":
            return f"{self._target.statistic} {number_text(averages[0], 4)}"
        k = int(averages.argmax()) if self._model.positive is None else self._model.positive
        return f"{wording.rough_percent(averages[k])} were {wording.quoted(self._model.label_texts[0][k])}"

    def _title(self) -> str:
        names, positive = ", ".join(self._target.names), self._model.positive
        if self._target.kind == "flags":
            return f"The chances of {names}"
        if self._target.kind == "numbers":
            subject = f"{self._target.statistic} of" if self._target.level else "expected"
            unit = self._model.schema.target_unit
            return f"The {subject} {names}" + (f", in {unit}" if unit and unit not in names.split() else "")
        if positive is None:
            return f"The chance of each {names}"
        return f"The chance that {names} is {wording.quoted(self._model.label_texts[0][positive])}"

    def _headings(self) -> list[str]:
        if self._target.kind == "classes" and self._model.positive is not None:
            return ["points" if self._is_points else "chance"]
        return self._view.outputs

    def _chances(self) -> list[Entry]:
        """For two classes, round totals over what the page can give, as far as they matter."""
        view = self._view
        if not self._is_points or self._model.positive is None:
            return []
        starts = view.starts[self._model.only_tree.is_leaf, 0]
        effects = [view.shown(view.entry_scores(line))[:, 0] for line in view.page.lines]
        low = max(starts.min() + sum(map(min, effects)), min(starts.min() - 2 * DOUBLING, -5 * DOUBLING), -400)
        high = min(starts.max() + sum(map(max, effects)), max(starts.max() + 2 * DOUBLING, 5 * DOUBLING), 400)
        step = DOUBLING * max(1, int(np.ceil((high - low) / DOUBLING / MAX_CHANCES)))
        totals = range(step * int(low // step), step * int(np.ceil(high / step)) + 1, step)
        return [
            Entry(value=wording.signed(total), amounts=[wording.rough_percent(1 / (1 + 2 ** (-total / DOUBLING)))])
            for total in totals
        ]

    def _example(self) -> list[str]:
        """How to read between two listed values, on a wide step of the first line of numbers."""
        view = self._view
        for line, printed in zip(view.page.lines, view.lines, strict=True):
            if len(line.knots) > 1 and len(view.outputs) == 1 and not isinstance(printed.knots[0].at, str):
                is_odd = np.diff(line.knots) % 2 == 1  # The middle would be half a count.
                at = int(np.lexsort([np.abs(np.diff(line.amounts, axis=0)).sum(axis=1), ~is_odd])[-1])
                (low, high), amount = (
                    line.knots[at : at + 2].tolist(),
                    view.shown(line.amounts[at : at + 2].mean(axis=0))[0],
                )
                text = view.amount_text(amount)
                if view.combine != "product":
                    text = wording.signed(round(float(amount), view.decimals[0] + 1))
                first, middle, last = (number_text(value, 12) for value in (low, low / 2 + high / 2, high))
                return [
                    f"For example, if {printed.feature} is {middle}, halfway from {first} to {last}, it gives {text}."
                ]
        return []

    def _notes(self, outline: list[OutlineRow]) -> list[str]:
        view, notes = self._view, []
        if any(ALSO_MISSING in row.text for row in outline):
            notes.append(f"{ALSO_MISSING} This also holds if the value is missing.")
        notes += self._example()
        if self._has_lines:
            neutral = "× 1" if view.combine == "product" else "0"
            where = "a typical value" if self._model.is_page else "its training average"
            each = "Each line that was not edited" if self._model.edits else "Each line"
            notes.append(f"{each} is {neutral} at {where}, so a row's largest amounts are its reasons.")
        if any(line.subject.operator == RATIO for line in view.page.lines):
            notes.append("A division by 0 counts as missing.")
        if view.recurrence and self._has_lines:
            notes.append(
                f"The model was fitted {view.recurrence.refits} more times on resampled rows. A line that seldom came "
                "back may be chance, or may stand in for a similar column."
            )
        if view.is_rounded:
            notes.append("The printed numbers are rounded. The page's JSON has them in full.")
        edits = [f"Edited by hand: {' '.join(self._model.edits)}"] if self._model.edits else []
        return [*notes, *shared_notes(self._model), *edits]


def _starred(condition: Condition) -> str:
    """One mark says where a missing value goes, whether or not training had any."""
    text = condition.text
    if text.startswith("(") and text.endswith(" or missing)") and not condition.special:
        text = text[1:].removesuffix(" or missing)")
    says_so = condition.kind == "missing" or text.endswith(("or missing)", " is missing"))
    return text + ALSO_MISSING * (condition.if_missing == "holds" and not says_so)
