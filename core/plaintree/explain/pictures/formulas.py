"""The formulas in a tree's picture: each leaf's sum, and under the tree the lettered parts that rules share."""

import math
from collections.abc import Iterable, Sequence, Set

from plaintree.explain import wording
from plaintree.explain.formulas import TreeFormulas, rule_term
from plaintree.explain.pictures.picture import LINE_HEIGHT, Canvas
from plaintree.explain.pictures.style import FAINT, INK, MUTED, SMALL, TINY, shorten, width_of, wrap
from plaintree.explain.pictures.tree_view import DrawnNode, TreeView
from plaintree.model.node import Term, lineage

TERM_HEIGHT = 17
NAME_WIDTH = 90
_SUBJECT_WIDTH, _NARROW_SUBJECT_WIDTH = 600, 360
_BADGE, _BADGE_FILL = 20, "#f7e3a8"
_PADDING, _GAP, _COLUMN_GAP = 12, 8, 20
_MIN_COLUMN_LENGTH = 5


def _signed(value: float) -> str:
    return f"{'−' if value < 0 else '+'} {wording.exact(abs(value))}" if value else ""


def _output_labels(formulas: TreeFormulas, size: float) -> list[str]:
    """The names of the shown classes or targets. A single one needs no label."""
    names = [formulas.outputs[k] for k in formulas.shown_outputs]
    return [shorten(name, NAME_WIDTH, size) for name in names] if len(names) > 1 else [""]


class TermTable:
    """Terms in aligned columns: coefficients, subjects and remarks. If `is_narrow`, a remark goes under its term."""

    def __init__(self, view: TreeView, formulas: TreeFormulas, terms: Sequence[Term], is_narrow: bool = False) -> None:
        described = [rule_term(view.features, term) for term in terms]
        self._max_subject_width = _NARROW_SUBJECT_WIDTH if is_narrow else _SUBJECT_WIDTH
        self._numbers = [[_signed(term.coefficients[k]) for k in formulas.shown_outputs] for term in terms]
        self._subjects = [term.subject for term in described]
        self._remarks = [term.remark for term in described]
        self.headings = _output_labels(formulas, TINY)
        self._number_widths = [
            6 + max(width_of(heading, TINY), *(width_of(cell, bold=True) for cell in cells))
            for heading, cells in zip(self.headings, zip(*self._numbers, strict=True), strict=False)
        ]
        # The column of remarks need only clear the subjects that have one.
        remarked = [(subject, remark) for subject, remark in zip(self._subjects, self._remarks, strict=True) if remark]
        self._remark_x = 14 if is_narrow else self._subject_width(subject for subject, _ in remarked)
        ends = [self._remark_x + width_of(remark, TINY) for _, remark in remarked]
        text_width = max([self._subject_width(self._subjects), *ends])
        self.count, self.width = len(terms), sum(self._number_widths) + text_width if terms else 0
        self._remark_y = 13 * is_narrow
        self.heights = [TERM_HEIGHT + self._remark_y * bool(remark) for remark in self._remarks]

    def _subject_width(self, subjects: Iterable[str]) -> float:
        return 20 + min(self._max_subject_width, max(map(width_of, subjects), default=0))

    def draw_headings(self, canvas: Canvas, x: float, y: float) -> None:
        for heading, width in zip(self.headings, self._number_widths, strict=False):
            canvas.text((x := x + width) - 5, y, heading, MUTED, TINY, align="right")

    def draw(self, canvas: Canvas, x: float, y: float, position: int) -> None:
        with canvas.group(subject := self._subjects[position]):
            for text, width in zip(self._numbers[position], self._number_widths, strict=True):
                canvas.text((x := x + width) - 5, y, text, bold=True, align="right")
            canvas.text(x, y, f"× {shorten(subject, self._max_subject_width)}")
            canvas.text(x + self._remark_x, y + self._remark_y, self._remarks[position], MUTED, TINY)


class FormulaDrawing:
    def __init__(self, view: TreeView, root: DrawnNode) -> None:
        self._view, self._formulas = view, TreeFormulas(view.model, view.nodes, view.first_rules, view.last_rules)
        formulas, visible = self._formulas, {*lineage(view.tree, root.index), *(drawn.index for drawn in root.walk())}
        self._shown = formulas.shown_outputs
        self._parts = {
            node: TermTable(view, formulas, view.nodes[node].terms) for node in formulas.part_names if node in visible
        }
        self._leaf_terms = {
            node: TermTable(view, formulas, formulas.leaf_terms(node), is_narrow=True)
            for node in visible
            if self.has_sum(node)
        }
        self.min_width = max((part.width + 2 * _PADDING for part in self._parts.values()), default=0)
        self.heading = "Formula"
        if view.target.kind == "classes":
            label = shorten(formulas.outputs[self._shown[0]], 120)
            self.heading = "Points" if len(self._shown) > 1 else f"Points for “{label}”"

    def has_sum(self, node: int) -> bool:
        return bool(self._view.tree.has_formulas and self._view.tree.is_leaf[node])

    def _draw_letter(self, canvas: Canvas, x: float, y: float, name: str) -> None:
        canvas.box(x, y - 8, _BADGE, 16, _BADGE_FILL, 4)
        canvas.text(x + _BADGE / 2, y, name, INK, SMALL, True, "center")

    def badge_width(self, drawn: DrawnNode) -> float:
        return _BADGE + 20 if drawn.children and drawn.index in self._parts else 0

    def draw_badge(self, canvas: Canvas, drawn: DrawnNode, x: float, y: float) -> None:
        """Mark the branch at which a part is added with its letter."""
        if self.badge_width(drawn):
            canvas.text(x, y, "+", MUTED)
            self._draw_letter(canvas, x + 12, y, self._formulas.part_names[drawn.index])

    def _constants(self, leaf: int) -> list[tuple[str, str]]:
        """Pairs of an output's label and its constant."""
        constants = self._formulas.constants(leaf)
        values = [wording.exact(constants[k]).replace("-", "−") for k in self._shown]
        return list(zip(_output_labels(self._formulas, SMALL), values, strict=True))

    def _constant_widths(self, leaf: int) -> tuple[float, float]:
        names, values = zip(*self._constants(leaf), strict=True)
        name_width = max(width_of(name, SMALL) + 6 * bool(name) for name in names)
        return name_width, max(width_of(value, bold=True) for value in values)

    def sum_height(self, leaf: int) -> float:
        return TERM_HEIGHT * len(self._shown) + sum(self._leaf_terms[leaf].heights) + 6

    def sum_width(self, leaf: int) -> float:
        letters = (_BADGE + 16) * len(self._formulas.parts_of(leaf))
        return max(sum(self._constant_widths(leaf)) + letters, self._leaf_terms[leaf].width)

    def draw_sum(self, canvas: Canvas, x: float, middle: float, leaf: int) -> None:
        """Draw a leaf's constant, the letters of the parts that it adds, and its other terms."""
        terms, (name_width, value_width) = self._leaf_terms[leaf], self._constant_widths(leaf)
        top = middle - (TERM_HEIGHT * (len(self._shown) - 1) + sum(terms.heights)) / 2
        left = x + name_width + value_width
        for line, (name, value) in enumerate(self._constants(leaf)):
            y = top + TERM_HEIGHT * line
            canvas.text(x, y, name, MUTED, SMALL)
            canvas.text(left if name else x, y, value, bold=True, align="right" if name else "left")
        for name in self._formulas.parts_of(leaf):
            canvas.text(left + 8, y := top if terms.count else middle, "+", MUTED, align="center")
            self._draw_letter(canvas, left + 16, y, name)
            left += _BADGE + 16
        for position in range(terms.count):
            terms.draw(canvas, x, top + TERM_HEIGHT + sum(terms.heights[:position]), position)

    def draw_parts(self, canvas: Canvas, x: float, top: float, width: float, path: Set[int]) -> float:
        """Draw the parts, side by side where they fit, and the notes on formulas. Return the bottom."""
        for row in self._part_rows(width):
            widths = [self._part_width(node, width) for node in row]
            spare = (width + _GAP - sum(widths) - _GAP * len(row)) / len(row)
            n_lines = [math.ceil(self._parts[node].count / self._columns(node, width)) for node in row]
            left, height = x, 41 + TERM_HEIGHT * (max(n_lines) + (len(self._shown) > 1))
            for node, part_width, column_length in zip(row, widths, n_lines, strict=True):
                with canvas.group(data_terms=node, dimmed=bool(path) and node not in path):
                    canvas.box(left, top, part_width + spare, height, FAINT, 8)
                    self._draw_part(canvas, left + _PADDING, top + 18, node, column_length)
                left += part_width + spare + _GAP
            top += height + _GAP
        for note in self._formulas.notes() if self._view.tree.has_formulas else ():
            for line in wrap(note, width, 6, SMALL):
                canvas.text(x, (top := top + LINE_HEIGHT) - 6, line, MUTED, SMALL)
        return top

    def _columns(self, node: int, width: float) -> int:
        terms = self._parts[node]
        n_fitting = (width - 2 * _PADDING + _COLUMN_GAP) // (terms.width + _COLUMN_GAP)
        return max(1, min(int(n_fitting), math.ceil(terms.count / _MIN_COLUMN_LENGTH)))

    def _part_width(self, node: int, width: float) -> float:
        columns = self._columns(node, width) * (self._parts[node].width + _COLUMN_GAP) - _COLUMN_GAP
        return 2 * _PADDING + max(columns, _BADGE + 8 + width_of(self._heading(node), bold=True))

    def _part_rows(self, width: float) -> list[list[int]]:
        rows, remaining = list[list[int]](), 0.0
        for node in self._parts:
            if (needed := self._part_width(node, width)) > remaining:
                rows.append([])
                remaining = width
            rows[-1].append(node)
            remaining -= needed + _GAP
        return rows

    def _heading(self, node: int) -> str:
        return f"Added in {self._formulas.scope(node)}"

    def _draw_part(self, canvas: Canvas, x: float, y: float, node: int, column_length: int) -> None:
        terms = self._parts[node]
        self._draw_letter(canvas, x, y, self._formulas.part_names[node])
        canvas.text(x + _BADGE + 8, y, self._heading(node), bold=True)
        first_line = y + 22 + TERM_HEIGHT * (len(self._shown) > 1)
        for position in range(terms.count):
            column, line = divmod(position, column_length)
            left = x + column * (terms.width + _COLUMN_GAP)
            if not line and len(self._shown) > 1:
                terms.draw_headings(canvas, left, first_line - TERM_HEIGHT)
            terms.draw(canvas, left, first_line + TERM_HEIGHT * line, position)
