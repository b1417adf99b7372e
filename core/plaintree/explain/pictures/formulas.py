"""A tree's formulas. Terms that several rules share stand once, as a lettered part under the tree."""

import math
from collections.abc import Sequence

from plaintree.explain import wording
from plaintree.explain.pictures.canvas import LINE, Canvas
from plaintree.explain.pictures.style import FAINT, INK, MUTED
from plaintree.explain.pictures.text import SIZE, shorten, width_of, wrap
from plaintree.explain.pictures.view import Shown, TreeView
from plaintree.explain.scorecard import Scorecard, fine_print
from plaintree.model.node import Term

_SMALL = SIZE - 2
_BADGE, _BADGE_FILL = 20, "#f7e3a8"
_PADDING, _ROW, _COLUMN_GAP = 12, 17, 24
_SUBJECT_WIDTH, _NAME_WIDTH = 300, 90


def _signed(value: float) -> str:
    return f"{'−' if value < 0 else '+'} {wording.exact(abs(value))}" if value else ""


class _Terms:
    """Terms in aligned columns: the coefficients, what they multiply, and the fine print."""

    def __init__(self, view: TreeView, card: Scorecard, terms: Sequence[Term]) -> None:
        features = view.model.schema.features
        self._numbers = [[_signed(term.coefficients[k]) for k in card.shown] for term in terms]
        self._subjects = [wording.term_subject(features[term.feature], term) for term in terms]
        self._remarks = [fine_print(features[term.feature], term) for term in terms]
        self.headings = (
            [shorten(card.outputs[k], _NAME_WIDTH, _SMALL) for k in card.shown] if len(card.shown) > 1 else []
        )
        self._number_widths = [
            6
            + max(
                [width_of(self.headings[k], _SMALL) if self.headings else 0, *(width_of(of, bold=True) for of in cells)]
            )
            for k, cells in enumerate(zip(*self._numbers, strict=True))
        ]
        self._subject_width = 20 + min(_SUBJECT_WIDTH, max(map(width_of, self._subjects), default=0))
        # Only subjects that have fine print must leave room for it.
        remarked = [(subject, remark) for subject, remark in zip(self._subjects, self._remarks, strict=True) if remark]
        self._remark_at = 20 + min(_SUBJECT_WIDTH, max((width_of(subject) for subject, _ in remarked), default=0))
        ends = [self._subject_width, *(self._remark_at + width_of(remark, _SMALL) for _, remark in remarked)]
        self.count, self.width = len(terms), sum(self._number_widths) + max(ends) if terms else 0

    def draw_headings(self, canvas: Canvas, x: float, y: float) -> None:
        for heading, width in zip(self.headings, self._number_widths, strict=False):
            canvas.text((x := x + width) - 5, y, heading, MUTED, _SMALL, align="right")

    def draw(self, canvas: Canvas, x: float, y: float, position: int) -> None:
        with canvas.group(subject := self._subjects[position]):
            for text, width in zip(self._numbers[position], self._number_widths, strict=True):
                canvas.text((x := x + width) - 5, y, text, bold=True, align="right")
            canvas.text(x, y, f"× {shorten(subject, _SUBJECT_WIDTH)}")
            canvas.text(x + self._remark_at, y, self._remarks[position], MUTED, _SMALL)


class Formulas:
    def __init__(self, view: TreeView, root: Shown) -> None:
        self._view, self._card = view, Scorecard(view.model, view.nodes, view.first_rules.tolist())
        card, drawn = self._card, {*view.lineage(root.index), *(shown.index for shown in root.walk())}
        self._parts = {node: _Terms(view, card, view.nodes[node].terms) for node in card.names if node in drawn}
        self._own = {node: _Terms(view, card, card.own_terms(node)) for node in drawn if self.has_sum(node)}
        self.least_width = max((part.width + 2 * _PADDING for part in self._parts.values()), default=0)
        self.heading = "Formula"
        if view.model.schema.target.kind == "classes":
            self.heading = (
                "Points" if len(card.shown) > 1 else f"Points for “{shorten(card.outputs[card.shown[0]], 120)}”"
            )

    def has_sum(self, node: int) -> bool:
        return bool(self._view.tree.has_formulas and self._view.tree.is_leaf[node])

    def _draw_letter(self, canvas: Canvas, x: float, y: float, name: str) -> None:
        canvas.box(x, y - 8, _BADGE, 16, _BADGE_FILL, 4)
        canvas.text(x + _BADGE / 2, y, name, INK, SIZE - 1, True, "center")

    def badge_width(self, shown: Shown) -> float:
        return _BADGE + 20 if shown.children and shown.index in self._parts else 0

    def draw_badge(self, canvas: Canvas, shown: Shown, x: float, y: float) -> None:
        """Under the branch from which a part is added."""
        if self.badge_width(shown):
            canvas.text(x, y, "+", MUTED)
            self._draw_letter(canvas, x + 12, y, self._card.names[shown.index])

    def _constants(self, leaf: int) -> list[tuple[str, str]]:
        """Each with its class or target, if there are several."""
        card, values = self._card, self._view.tree.values[leaf]
        names = [shorten(card.outputs[k], _NAME_WIDTH, SIZE - 1) if len(card.shown) > 1 else "" for k in card.shown]
        return [(name, wording.exact(values[k]).replace("-", "−")) for name, k in zip(names, card.shown, strict=True)]

    def _constant_widths(self, leaf: int) -> tuple[float, float]:
        names, values = zip(*self._constants(leaf), strict=True)
        return max(width_of(of, SIZE - 1) + 6 * bool(of) for of in names), max(width_of(of, bold=True) for of in values)

    def sum_height(self, leaf: int) -> float:
        return _ROW * (len(self._card.shown) + self._own[leaf].count) + 4

    def sum_width(self, leaf: int) -> float:
        letters = (_BADGE + 16) * len(self._card.parts_of(leaf))
        return max(sum(self._constant_widths(leaf)) + letters, self._own[leaf].width)

    def draw_sum(self, canvas: Canvas, x: float, middle: float, leaf: int) -> None:
        """The leaf's constant, the parts that are added to it, and the terms that are its alone."""
        terms, (name_width, value_width) = self._own[leaf], self._constant_widths(leaf)
        top = middle - _ROW * (len(self._card.shown) + terms.count - 1) / 2
        left = x + name_width + value_width
        for line, (name, value) in enumerate(self._constants(leaf)):
            canvas.text(x, top + _ROW * line, name, MUTED, SIZE - 1)
            canvas.text(left, top + _ROW * line, value, bold=True, align="right")
        for name in self._card.parts_of(leaf):
            canvas.text(left + 8, y := top if terms.count else middle, "+", MUTED, align="center")
            self._draw_letter(canvas, left + 16, y, name)
            left += _BADGE + 16
        for position in range(terms.count):
            terms.draw(canvas, x, top + _ROW * (position + 1), position)

    def draw_parts(self, canvas: Canvas, x: float, top: float, width: float) -> float:
        """The parts, and how to calculate with them. Return where they end."""
        for node, terms in self._parts.items():
            top = self._draw_part(canvas, x, top, width, node, terms) + 8
        for note in self._card.notes() if self._view.tree.has_formulas else ():
            for line in wrap(note, width, 6, SIZE - 1):
                canvas.text(x, (top := top + LINE) - 6, line, MUTED, SIZE - 1)
        return top

    def _draw_part(self, canvas: Canvas, x: float, top: float, width: float, node: int, terms: _Terms) -> float:
        room = width - 2 * _PADDING + _COLUMN_GAP
        columns = max(1, int(room // (terms.width + _COLUMN_GAP)))
        depth, first_line = math.ceil(terms.count / columns), top + 40 + _ROW * bool(terms.headings)
        bottom = first_line + _ROW * (depth - 1) + 18
        first, last = self._view.first_rules[node], self._view.last_rules[node]
        scope = "every rule" if node == 0 else f"rule {first}" if first == last else f"rules {first} to {last}"
        with canvas.group(data_terms=node):
            canvas.box(x, top, width, bottom - top, FAINT, 8)
            self._draw_letter(canvas, x + _PADDING, top + 18, self._card.names[node])
            canvas.text(x + _PADDING + _BADGE + 8, top + 18, f"Added in {scope}", bold=True)
            for position in range(terms.count):
                column, line = divmod(position, depth)
                left = x + _PADDING + column * room / columns
                if not line:
                    terms.draw_headings(canvas, left, first_line - _ROW)
                terms.draw(canvas, left, first_line + _ROW * line, position)
        return bottom
