"""The terms of a formula, set as a small table."""

from collections.abc import Iterable, Sequence

from plaintree.explain import wording
from plaintree.explain.formulas import fine_print, rule_term
from plaintree.explain.pictures.canvas import Canvas
from plaintree.explain.pictures.style import MUTED
from plaintree.explain.pictures.text import SIZE, shorten, width_of
from plaintree.explain.pictures.view import TreeView
from plaintree.explain.scorecard import Scorecard
from plaintree.model.node import Term

ROW = 17
NAME_WIDTH = 90
_SUBJECT_WIDTH, _NARROW_SUBJECT_WIDTH = 600, 360
_SMALL = SIZE - 2


def _signed(value: float) -> str:
    return f"{'−' if value < 0 else '+'} {wording.exact(abs(value))}" if value else ""


class Terms:
    """Terms in aligned columns: the coefficients, what they multiply, and the fine print, beside or below."""

    def __init__(self, view: TreeView, card: Scorecard, terms: Sequence[Term], is_narrow: bool = False) -> None:
        listed = [rule_term(view.model.schema.features, term) for term in terms]
        self._room = _NARROW_SUBJECT_WIDTH if is_narrow else _SUBJECT_WIDTH
        self._numbers = [[_signed(term.coefficients[k]) for k in card.shown] for term in terms]
        self._subjects = [term.subject for term in listed]
        self._remarks = [fine_print(term) for term in listed]
        self.headings = (
            [shorten(card.outputs[k], NAME_WIDTH, _SMALL) for k in card.shown] if len(card.shown) > 1 else []
        )
        self._number_widths = [
            6
            + max(
                [width_of(self.headings[k], _SMALL) if self.headings else 0, *(width_of(of, bold=True) for of in cells)]
            )
            for k, cells in enumerate(zip(*self._numbers, strict=True))
        ]
        # Only subjects that have fine print must leave room for it.
        remarked = [(subject, remark) for subject, remark in zip(self._subjects, self._remarks, strict=True) if remark]
        self._remark_at = 14 if is_narrow else self._subject_width(subject for subject, _ in remarked)
        ends = [self._subject_width(self._subjects), *(self._remark_at + width_of(of, _SMALL) for _, of in remarked)]
        self.count, self.width = len(terms), sum(self._number_widths) + max(ends) if terms else 0
        self._drop = 13 * is_narrow
        self.heights = [ROW + self._drop * bool(remark) for remark in self._remarks]

    def _subject_width(self, subjects: Iterable[str]) -> float:
        return 20 + min(self._room, max(map(width_of, subjects), default=0))

    def draw_headings(self, canvas: Canvas, x: float, y: float) -> None:
        for heading, width in zip(self.headings, self._number_widths, strict=False):
            canvas.text((x := x + width) - 5, y, heading, MUTED, _SMALL, align="right")

    def draw(self, canvas: Canvas, x: float, y: float, position: int) -> None:
        with canvas.group(subject := self._subjects[position]):
            for text, width in zip(self._numbers[position], self._number_widths, strict=True):
                canvas.text((x := x + width) - 5, y, text, bold=True, align="right")
            canvas.text(x, y, f"× {shorten(subject, self._room)}")
            canvas.text(x + self._remark_at, y + self._drop, self._remarks[position], MUTED, _SMALL)
