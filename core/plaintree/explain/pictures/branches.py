"""The words on a tree's branches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from plaintree.explain import conditions, wording
from plaintree.explain.pictures.canvas import LINE, Canvas
from plaintree.explain.pictures.style import INK, MUTED
from plaintree.explain.pictures.text import SIZE, number, width_of, wrap
from plaintree.explain.pictures.view import TreeView
from plaintree.model.node import ObliqueSplit

_SMALL = SIZE - 1


@dataclass(frozen=True)
class Caption:
    """What is tested, and under it, in bold, the answer that takes this branch."""

    subject: Sequence[str]
    answer: Sequence[str]
    in_full: str

    @property
    def height(self) -> float:
        return LINE * (len(self.subject) + len(self.answer))

    @property
    def width(self) -> float:
        return max(
            [*(width_of(line, _SMALL) for line in self.subject), *(width_of(line, bold=True) for line in self.answer)],
            default=0,
        )

    def draw(self, canvas: Canvas, x: float, bottom: float) -> None:
        for position, line in enumerate([*self.subject, *self.answer]):
            middle, is_answer = bottom - self.height + LINE * (position + 0.5), position >= len(self.subject)
            canvas.text(x, middle, line, INK if is_answer else MUTED, SIZE if is_answer else _SMALL, bold=is_answer)


def branch_caption(view: TreeView, index: int, width: float) -> Caption:
    features, parent = view.model.schema.features, int(view.tree.parents[index])
    constraint = conditions.reaching(features, view.nodes[parent], view.children(parent).index(index))
    if constraint.labels and (possible := _constraints(view, index)[constraint.subject].labels):
        constraint = replace(constraint, labels=possible)  # Labels that an earlier branch ruled out would puzzle.
    condition, subject = (
        conditions.describe(features, constraint),
        conditions.subject_text(features, constraint.subject),
    )
    text = (
        condition.text[1:-1]
        if condition.text.startswith(f"({subject}") and condition.text[-1] == ")"
        else condition.text
    )
    answer = text.removeprefix(subject).strip()
    for spelt, sign in (("<= ", "≤ "), (">= ", "≥ ")):
        answer = sign + answer.removeprefix(spelt) if answer.startswith(spelt) else answer
    lines = 6 if isinstance(view.nodes[parent].tests[0], ObliqueSplit) else 2
    return Caption(wrap(subject, width, lines, _SMALL), wrap(answer, width, 3, bold=True), condition.text)


def trunk_caption(view: TreeView, index: int, width: float) -> Caption:
    rows = wording.rows_text(view.nodes[index].rows)
    return Caption(["All" if index == 0 else f"Node {index}"], wrap(rows, width, 2, bold=True), rows)


def premise(view: TreeView, index: int) -> str:
    """All that holds of the rows at a node."""
    features = view.model.schema.features
    return " and ".join(conditions.describe(features, of).text for of in _constraints(view, index).values())


def _constraints(view: TreeView, index: int) -> conditions.Constraints:
    merged: conditions.Constraints = {}
    for parent, child in pairwise(view.lineage(index)):
        branch = view.children(parent).index(child)
        merged = conditions.narrowed(
            merged, conditions.reaching(view.model.schema.features, view.nodes[parent], branch)
        )
    return merged


def p_value_text(view: TreeView, index: int) -> str:
    p = view.nodes[index].statistics.get("p_value")
    return "" if p is None else "p < 0.001" if p < 0.001 else f"p = {number(p, 2)}"
