"""The formulas in a tree's picture: each leaf's sum, and under the tree the lettered parts that rules share."""

import math
from collections.abc import Iterable, Sequence, Set

from plaintree.explain import wording
from plaintree.explain.formulas import Scorecard, fine_print, rule_term
from plaintree.explain.pictures.picture import LINE, Canvas
from plaintree.explain.pictures.style import FAINT, INK, MUTED, SMALL, TINY, shorten, width_of, wrap
from plaintree.explain.pictures.tree_view import Shown, TreeView
from plaintree.model.node import Term

ROW = 17
NAME_WIDTH = 90
_SUBJECT_WIDTH, _NARROW_SUBJECT_WIDTH = 600, 360
_BADGE, _BADGE_FILL = 20, "#f7e3a8"
_PADDING, _GAP, _COLUMN_GAP = 12, 8, 20
_SHORT_COLUMN = 5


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
        self.headings = [shorten(card.outputs[k], NAME_WIDTH, TINY) for k in card.shown] if len(card.shown) > 1 else []
        self._number_widths = [
            6
            + max(
                [width_of(self.headings[k], TINY) if self.headings else 0, *(width_of(of, bold=True) for of in cells)]
            )
            for k, cells in enumerate(zip(*self._numbers, strict=True))
        ]
        # Only subjects that have fine print must leave room for it.
        remarked = [(subject, remark) for subject, remark in zip(self._subjects, self._remarks, strict=True) if remark]
        self._remark_at = 14 if is_narrow else self._subject_width(subject for subject, _ in remarked)
        ends = [self._subject_width(self._subjects), *(self._remark_at + width_of(of, TINY) for _, of in remarked)]
        self.count, self.width = len(terms), sum(self._number_widths) + max(ends) if terms else 0
        self._drop = 13 * is_narrow
        self.heights = [ROW + self._drop * bool(remark) for remark in self._remarks]

    def _subject_width(self, subjects: Iterable[str]) -> float:
        return 20 + min(self._room, max(map(width_of, subjects), default=0))

    def draw_headings(self, canvas: Canvas, x: float, y: float) -> None:
        for heading, width in zip(self.headings, self._number_widths, strict=False):
            canvas.text((x := x + width) - 5, y, heading, MUTED, TINY, align="right")

    def draw(self, canvas: Canvas, x: float, y: float, position: int) -> None:
        with canvas.group(subject := self._subjects[position]):
            for text, width in zip(self._numbers[position], self._number_widths, strict=True):
                canvas.text((x := x + width) - 5, y, text, bold=True, align="right")
            canvas.text(x, y, f"× {shorten(subject, self._room)}")
            canvas.text(x + self._remark_at, y + self._drop, self._remarks[position], MUTED, TINY)


class Formulas:
    def __init__(self, view: TreeView, root: Shown) -> None:
        self._view, self._card = view, Scorecard(view.model, view.nodes, view.first_rules.tolist())
        card, drawn = self._card, {*view.lineage(root.index), *(shown.index for shown in root.walk())}
        self._parts = {node: Terms(view, card, view.nodes[node].terms) for node in card.names if node in drawn}
        self._own = {
            node: Terms(view, card, card.own_terms(node), is_narrow=True) for node in drawn if self.has_sum(node)
        }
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
        canvas.text(x + _BADGE / 2, y, name, INK, SMALL, True, "center")

    def badge_width(self, shown: Shown) -> float:
        return _BADGE + 20 if shown.children and shown.index in self._parts else 0

    def draw_badge(self, canvas: Canvas, shown: Shown, x: float, y: float) -> None:
        """Under the branch from which a part is added."""
        if self.badge_width(shown):
            canvas.text(x, y, "+", MUTED)
            self._draw_letter(canvas, x + 12, y, self._card.names[shown.index])

    def _constants(self, leaf: int) -> list[tuple[str, str]]:
        """Each with its class or target, if there are several."""
        card, values = self._card, self._card.constants(leaf)
        names = [shorten(card.outputs[k], NAME_WIDTH, SMALL) if len(card.shown) > 1 else "" for k in card.shown]
        return [(name, wording.exact(values[k]).replace("-", "−")) for name, k in zip(names, card.shown, strict=True)]

    def _constant_widths(self, leaf: int) -> tuple[float, float]:
        names, values = zip(*self._constants(leaf), strict=True)
        return max(width_of(of, SMALL) + 6 * bool(of) for of in names), max(width_of(of, bold=True) for of in values)

    def sum_height(self, leaf: int) -> float:
        return ROW * len(self._card.shown) + sum(self._own[leaf].heights) + 6

    def sum_width(self, leaf: int) -> float:
        letters = (_BADGE + 16) * len(self._card.parts_of(leaf))
        return max(sum(self._constant_widths(leaf)) + letters, self._own[leaf].width)

    def draw_sum(self, canvas: Canvas, x: float, middle: float, leaf: int) -> None:
        """The leaf's constant, the parts that are added to it, and the terms that are its alone."""
        terms, (name_width, value_width) = self._own[leaf], self._constant_widths(leaf)
        top = middle - (ROW * (len(self._card.shown) - 1) + sum(terms.heights)) / 2
        left = x + name_width + value_width
        for line, (name, value) in enumerate(self._constants(leaf)):
            canvas.text(x, top + ROW * line, name, MUTED, SMALL)
            canvas.text(left if name else x, top + ROW * line, value, bold=True, align="right" if name else "left")
        for name in self._card.parts_of(leaf):
            canvas.text(left + 8, y := top if terms.count else middle, "+", MUTED, align="center")
            self._draw_letter(canvas, left + 16, y, name)
            left += _BADGE + 16
        for position in range(terms.count):
            terms.draw(canvas, x, top + ROW + sum(terms.heights[:position]), position)

    def draw_parts(self, canvas: Canvas, x: float, top: float, width: float, path: Set[int]) -> float:
        """The parts, the short ones side by side, and how to calculate with them. Return where they end."""
        for shelf in self._shelves(width):
            natural = [self._part_width(node, width) for node in shelf]
            spare = (width + _GAP - sum(natural) - _GAP * len(shelf)) / len(shelf)
            depths = [math.ceil(self._parts[node].count / self._columns(node, width)) for node in shelf]
            left, height = x, 41 + ROW * (max(depths) + (len(self._card.shown) > 1))
            for node, own_width, depth in zip(shelf, natural, depths, strict=True):
                with canvas.group(data_terms=node, dimmed=bool(path) and node not in path):
                    canvas.box(left, top, own_width + spare, height, FAINT, 8)
                    self._draw_part(canvas, left + _PADDING, top + 18, node, depth)
                left += own_width + spare + _GAP
            top += height + _GAP
        for note in self._card.notes() if self._view.tree.has_formulas else ():
            for line in wrap(note, width, 6, SMALL):
                canvas.text(x, (top := top + LINE) - 6, line, MUTED, SMALL)
        return top

    def _columns(self, node: int, width: float) -> int:
        terms = self._parts[node]
        fitting = (width - 2 * _PADDING + _COLUMN_GAP) // (terms.width + _COLUMN_GAP)
        return max(1, min(int(fitting), math.ceil(terms.count / _SHORT_COLUMN)))

    def _part_width(self, node: int, width: float) -> float:
        columns = self._columns(node, width) * (self._parts[node].width + _COLUMN_GAP) - _COLUMN_GAP
        return 2 * _PADDING + max(columns, _BADGE + 8 + width_of(self._scope(node), bold=True))

    def _shelves(self, width: float) -> list[list[int]]:
        shelves, room = list[list[int]](), 0.0
        for node in self._parts:
            if (needed := self._part_width(node, width)) > room:
                shelves.append([])
                room = width
            shelves[-1].append(node)
            room -= needed + _GAP
        return shelves

    def _scope(self, node: int) -> str:
        first, last = self._view.first_rules[node], self._view.last_rules[node]
        rules = f"rule {first}" if first == last else f"rules {first} to {last}"
        return f"Added in {rules if node else 'every rule'}"

    def _draw_part(self, canvas: Canvas, x: float, y: float, node: int, depth: int) -> None:
        terms = self._parts[node]
        self._draw_letter(canvas, x, y, self._card.names[node])
        canvas.text(x + _BADGE + 8, y, self._scope(node), bold=True)
        first_line = y + 22 + ROW * bool(terms.headings)
        for position in range(terms.count):
            column, line = divmod(position, depth)
            left = x + column * (terms.width + _COLUMN_GAP)
            if not line:
                terms.draw_headings(canvas, left, first_line - ROW)
            terms.draw(canvas, left, first_line + ROW * line, position)
