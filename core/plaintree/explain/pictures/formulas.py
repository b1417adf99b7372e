"""A tree's formulas. Terms that several rules share stand once, on a lettered card under the tree."""

import math
from collections.abc import Sequence
from string import ascii_uppercase

from plaintree.explain import wording
from plaintree.explain.pictures.canvas import LINE, Canvas
from plaintree.explain.pictures.style import FAINT, INK, MUTED
from plaintree.explain.pictures.text import SIZE, shorten, width_of
from plaintree.explain.pictures.view import Shown, TreeView
from plaintree.model.node import Term
from plaintree.table.features import label_text

_SMALL = SIZE - 2
_BADGE, _BADGE_FILL = 20, "#f7e3a8"
_PADDING, _TERM_HEIGHT, _COLUMN_GAP = 12, 18, 28
_SUBJECT_WIDTH = 260


def _signed(value: float) -> str:
    return f"{'−' if value < 0 else '+'} {wording.exact(abs(value))}"


def _constant(value: float) -> str:
    return wording.exact(value).replace("-", "−")


class Formulas:
    def __init__(self, view: TreeView, root: Shown) -> None:
        self._view, target = view, view.model.schema.target
        self._scores = [label_text(label) for label in target.classes[0]] if target.kind == "classes" else target.names
        self._is_contrast = target.kind == "classes" and len(self._scores) == 2
        self._scores = self._scores[self._is_contrast :]
        self.heading = "Formula" if target.kind == "numbers" else "Score"
        self._is_single = len(self._scores) == 1
        owners = [*view.lineage(root.index)[:-1], *(shown.index for shown in root.walk())]
        carded = [of for of in owners if view.nodes[of].terms and (view.nodes[of].children or not self._is_single)]
        self._letters = {node: ascii_uppercase[i % 26] + str(i // 26 or "") for i, node in enumerate(carded)}
        terms = [term for node in carded for term in view.nodes[node].terms]
        self._widths = self._column_widths(terms, [] if self._is_single else self._scores)
        self.least_width = sum(self._widths) + 2 * _PADDING if terms else 0

    def _numbers(self, vector: Sequence[float]) -> Sequence[float]:
        return [vector[1] - vector[0]] if self._is_contrast else vector

    def _cells(self, term: Term) -> list[str]:
        """Its coefficients, what they multiply, and its fine print."""
        subject = wording.term_subject(self._view.model.schema.features[term.feature], term)
        numbers = [_signed(value) if value else "" for value in self._numbers(term.coefficients)]
        return [*numbers, f"× {shorten(subject, _SUBJECT_WIDTH)}", _fine_print(term)]

    def _column_widths(self, terms: Sequence[Term], headings: Sequence[str] = ()) -> list[float]:
        columns = list(zip(*map(self._cells, terms), strict=True))
        if not columns:
            return []
        least = [min(80, width_of(heading, _SMALL)) for heading in headings] or [0] * len(self._scores)
        numbers = [
            max(at, *(width_of(of, bold=True) for of in cells)) + 6 for at, cells in zip(least, columns, strict=False)
        ]
        return [*numbers, max(map(width_of, columns[-2])) + 6, max(width_of(of, _SMALL) for of in columns[-1])]

    def _draw_term(self, canvas: Canvas, x: float, y: float, term: Term, widths: Sequence[float]) -> None:
        *numbers, subject, fine_print = self._cells(term)
        whole = wording.term_subject(self._view.model.schema.features[term.feature], term)
        with canvas.group("; ".join([whole, *wording.term_conditions(term)])):
            for text, width in zip(numbers, widths, strict=False):
                canvas.text((x := x + width) - 5, y, text, bold=True, align="right")
            canvas.text(x, y, subject)
            canvas.text(x + widths[-2], y, fine_print, MUTED, _SMALL)

    def _draw_letter(self, canvas: Canvas, x: float, y: float, node: int) -> None:
        canvas.box(x, y - 8, _BADGE, 16, _BADGE_FILL, 4)
        canvas.text(x + _BADGE / 2, y, self._letters[node], INK, SIZE - 1, True, "center")

    def badge_width(self, shown: Shown) -> float:
        return _BADGE + 20 if shown.children and shown.index in self._letters else 0

    def draw_badge(self, canvas: Canvas, shown: Shown, x: float, y: float) -> None:
        if self.badge_width(shown):
            canvas.text(x, y, "+", MUTED)
            self._draw_letter(canvas, x + 12, y, shown.index)

    def _shared(self, leaf: int) -> list[int]:
        return [node for node in self._view.lineage(leaf) if node in self._letters]

    def _own_terms(self, leaf: int) -> Sequence[Term]:
        return () if leaf in self._letters else self._view.nodes[leaf].terms

    def _constants(self, leaf: int) -> list[str]:
        values = map(_constant, self._numbers(self._view.tree.values[leaf].tolist()))
        if self._is_single:
            return list(values)
        return [f"{shorten(name, 90)}: {value}" for name, value in zip(self._scores, values, strict=True)]

    def sum_height(self, node: int) -> float:
        if not (self._view.tree.has_formulas and self._view.tree.is_leaf[node]):
            return 0
        return (LINE + 1) * (len(self._scores) + len(self._own_terms(node))) + 6

    def sum_width(self, leaf: int) -> float:
        first = max(width_of(text, bold=self._is_single) for text in self._constants(leaf))
        return max(first + (_BADGE + 16) * len(self._shared(leaf)), sum(self._column_widths(self._own_terms(leaf))))

    def draw_sum(self, canvas: Canvas, x: float, middle: float, leaf: int) -> None:
        """The leaf's constant, the cards that are added to it, and the terms that are its alone."""
        constants, terms = self._constants(leaf), self._own_terms(leaf)
        lines = [
            middle + (LINE + 1) * (i - (len(constants) + len(terms) - 1) / 2)
            for i in range(len(constants) + len(terms))
        ]
        for y, text in zip(lines, constants, strict=False):
            canvas.text(x, y, text, bold=self._is_single)
        left, y = x + max(width_of(text, bold=self._is_single) for text in constants), lines[0] if terms else middle
        for node in self._shared(leaf):
            canvas.text(left + 8, y, "+", MUTED, align="center")
            self._draw_letter(canvas, left + 16, y, node)
            left += _BADGE + 16
        for y, term in zip(lines[len(constants) :], terms, strict=True):
            self._draw_term(canvas, x, y, term, self._column_widths(terms))

    def draw_cards(self, canvas: Canvas, x: float, top: float, width: float) -> float:
        """Return where they end."""
        step, view = sum(self._widths) + _COLUMN_GAP, self._view
        for node in self._letters:
            terms = view.nodes[node].terms
            depth = math.ceil(len(terms) / max(1, (width - 2 * _PADDING + _COLUMN_GAP) // step))
            first_line = top + 40 + _TERM_HEIGHT * (not self._is_single)
            bottom = first_line + _TERM_HEIGHT * (depth - 1) + 18
            first, last = view.first_rules[node], view.last_rules[node]
            scope = "every rule" if node == 0 else f"rule {first}" if first == last else f"rules {first} to {last}"
            with canvas.group(data_terms=node):
                canvas.box(x, top, width, bottom - top, FAINT, 8)
                self._draw_letter(canvas, x + _PADDING, top + 18, node)
                canvas.text(x + _PADDING + _BADGE + 8, top + 18, f"Added in {scope}", bold=True)
                for position, term in enumerate(terms):
                    left, y = x + _PADDING + step * (position // depth), first_line + _TERM_HEIGHT * (position % depth)
                    if y == first_line and not self._is_single:
                        self._draw_headings(canvas, left, y - _TERM_HEIGHT)
                    self._draw_term(canvas, left, y, term, self._widths)
            top = bottom + 8
        return top

    def _draw_headings(self, canvas: Canvas, x: float, y: float) -> None:
        for name, width in zip(self._scores, self._widths, strict=False):
            canvas.text((x := x + width) - 5, y, shorten(name, 80, _SMALL), MUTED, _SMALL, align="right")


def _fine_print(term: Term) -> str:
    if wording.is_missing_indicator(term):
        return ""
    low, high = (_constant(at) if math.isfinite(at) and not term.labels else "" for at in (term.low, term.high))
    span = f"{low} to {high}" if low and high else f"from {low}" if low else f"up to {high}" if high else ""
    stand_in = (
        "" if math.isnan(term.missing) or (term.labels and not term.missing) else f"missing: {_constant(term.missing)}"
    )
    return "; ".join(filter(None, [span, stand_in]))
