"""Lay out and draw a tree from left to right, so that conditions fit on the branches and the leaves form a table."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace

import numpy as np
from matplotlib.colors import to_hex

from plaintree.explain import conditions, wording
from plaintree.explain.pictures import style
from plaintree.explain.pictures.formulas import Formulas
from plaintree.explain.pictures.leaf_table import LeafTable
from plaintree.explain.pictures.picture import LINE, Canvas, Picture
from plaintree.explain.pictures.style import INK, MUTED, SIZE, SMALL, TINY, number, shorten, width_of, wrap
from plaintree.explain.pictures.tree_view import Shown, TreeView, path_constraints, premise
from plaintree.model.node import ObliqueSplit
from plaintree.table.features import label_text

_MARGIN = 16
_BEND = 34
_TRUNK = 22
"""The thickness of the branch that holds all the rows."""
_CAPTION_WIDTH, _LEAF_CAPTION_WIDTH = 140, 170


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
            [*(width_of(line, SMALL) for line in self.subject), *(width_of(line, bold=True) for line in self.answer)],
            default=0,
        )

    def draw(self, canvas: Canvas, x: float, bottom: float) -> None:
        for position, line in enumerate([*self.subject, *self.answer]):
            middle, is_answer = bottom - self.height + LINE * (position + 0.5), position >= len(self.subject)
            canvas.text(x, middle, line, INK if is_answer else MUTED, SIZE if is_answer else SMALL, bold=is_answer)


def branch_caption(view: TreeView, index: int, width: float) -> Caption:
    features, parent = view.model.schema.features, int(view.tree.parents[index])
    constraint = conditions.reaching(features, view.nodes[parent], view.children(parent).index(index))
    if constraint.labels and (possible := path_constraints(view, index)[constraint.subject].labels):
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
    return Caption(wrap(subject, width, lines, SMALL), wrap(answer, width, 3, bold=True), condition.text)


def trunk_caption(view: TreeView, index: int, width: float) -> Caption:
    rows = wording.rows_text(view.nodes[index].rows)
    return Caption(["All" if index == 0 else f"Node {index}"], wrap(rows, width, 2, bold=True), rows)


def p_value_text(view: TreeView, index: int) -> str:
    p = view.nodes[index].statistics.get("p_value")
    return "" if p is None else "p < 0.001" if p < 0.001 else f"p = {number(p, 2)}"


@dataclass
class _Place:
    """A branch leaves its parent at `start`, and runs level at `y` up to `end`, where it forks."""

    caption: Caption
    thickness: float
    start: float
    end: float = 0.0
    y: float = 0.0

    @property
    def caption_x(self) -> float:
        return self.start + _BEND + self.thickness / 4 * (self.start > 0)


def draw_tree(view: TreeView, top: int = 0, depth: int | None = None, path: Set[int] = frozenset()) -> Picture:
    """Nodes outside a `path` that is not empty are dimmed."""
    return _Drawing(view, view.fold(view.require(top), depth, path), path).picture()


class _Drawing:
    def __init__(self, view: TreeView, root: Shown, path: Set[int]) -> None:
        self._view, self._root, self._path, self._canvas = view, root, path, Canvas()
        tips = [shown.index for shown in root.walk() if not shown.children]
        self._formulas = Formulas(view, root)
        self._table = LeafTable(view, tips, self._formulas)
        self._places: dict[Shown, _Place] = {}
        target = view.model.schema.target
        self._watched = style.watched_class(view.model) if target.kind == "classes" else 0
        self._class_colours = style.class_colours(view.model) if target.classes else []
        levels = [self._level(shown.index) for shown in root.walk()]
        self._average = self._level(0) or 0.0
        known = [level - self._average for level in levels if level is not None]
        self._reach = -min([0, *known]), max([0, *known])

    def picture(self) -> Picture:
        canvas, root = self._canvas, self._root
        self._place_across(root, trunk_caption(self._view, root.index, _CAPTION_WIDTH), _MARGIN - _BEND)
        self._table_x = max(max(place.end for place in self._places.values()), 150)
        for shown in root.walk():  # Now that its length is known, a last branch's caption can use all of it.
            if shown is not root and not shown.children:
                place = self._places[shown]
                place.caption = branch_caption(self._view, shown.index, self._table_x - place.caption_x - 7)
        width = max(self._table_x + self._table.width, self._formulas.least_width + _MARGIN) + _MARGIN
        top = self._draw_heading(width - 2 * _MARGIN)
        bottom = self._place_down(root, top + self._table.heading_height)
        self._table.draw_heading(canvas, self._table_x, top, bottom)
        self._draw(root, None)
        bottom = self._formulas.draw_parts(canvas, _MARGIN, bottom + 8, width - 2 * _MARGIN, self._path)
        return canvas.picture(width, bottom + _MARGIN / 2, self._title)

    @property
    def _title(self) -> str:
        names = self._view.model.schema.target.names
        kind = "formula" if len(self._view.nodes) == 1 and self._view.tree.has_formulas else "tree"
        return f"The {kind} for {', '.join(names) if len(names) <= 3 else f'{len(names)} targets'}"

    def _place_across(self, shown: Shown, caption: Caption, start: float) -> None:
        view = self._view
        thickness = _TRUNK * view.nodes[shown.index].weight / (view.nodes[self._root.index].weight or 1)
        place = self._places[shown] = _Place(caption, thickness, start)
        footnote = width_of(self._footnote(shown), TINY) + self._formulas.badge_width(shown)
        place.end = place.caption_x + max(caption.width, footnote, 24) + 8
        for child in shown.children:
            room = _CAPTION_WIDTH if child.children else _LEAF_CAPTION_WIDTH
            self._place_across(child, branch_caption(view, child.index, room), place.end)

    def _place_down(self, shown: Shown, top: float) -> float:
        """Return the bottom of the band that the subtree takes."""
        place = self._places[shown]
        above, below = place.caption.height + place.thickness / 2 + 3, place.thickness / 2 + 6
        if not shown.children:
            half = self._table.height(shown.index) / 2
            place.y = top + max(above, half + 4)
            return place.y + max(below, half + 4)
        bottom = top
        for child in shown.children:
            bottom = self._place_down(child, bottom)
        place.y = (self._places[shown.children[0]].y + self._places[shown.children[-1]].y) / 2
        shift = max(0, top + above - place.y)
        for lower in shown.walk() if shift else ():
            self._places[lower].y += shift
        return max(bottom + shift, place.y + below + 20)

    def _footnote(self, shown: Shown) -> str:
        notes = [
            p_value_text(self._view, shown.index),
            shown.left_out and f"{shown.left_out:,} small branches not shown",
        ]
        return "; ".join(note for note in notes if note) if shown.children else ""

    def _draw(self, shown: Shown, leaving: float | None) -> None:
        """`leaving` is the height at which the branch leaves its parent."""
        canvas, place, index = self._canvas, self._places[shown], shown.index
        node, is_on_path = self._view.nodes[index], index in self._path
        with canvas.group(
            f"{place.caption.in_full}\n{wording.rows_text(node.rows)}" if leaving else place.caption.in_full,
            data_node=index,
            data_rule=None if node.children else self._view.first_rules[index],
            data_folded=None if shown.children or not node.children else "true",
            dimmed=bool(self._path) and not is_on_path,
        ):
            end = place.end if shown.children else self._table_x, place.y
            look = self._colour(index), max(place.thickness, 3 if is_on_path else 1.5), not node.weight
            if leaving is None:
                canvas.ribbon((_MARGIN, place.y), 1, end, *look)
            else:
                canvas.ribbon((place.start, leaving), _BEND, end, *look)
            x, under = place.caption_x, place.y + place.thickness / 2 + 11
            place.caption.draw(canvas, x + 2, place.y - place.thickness / 2 - 2)
            if shown.children:
                self._formulas.draw_badge(canvas, shown, x + 2, under + 1)
                if footnote := self._footnote(shown):
                    canvas.text(x + 2 + self._formulas.badge_width(shown), under, footnote, MUTED, TINY)
            else:
                self._table.draw_row(canvas, self._table_x, place.y, index)
        edge = place.y - place.thickness / 2
        for child in shown.children:
            self._draw(child, edge + self._places[child].thickness / 2)
            edge += self._places[child].thickness

    def _level(self, index: int) -> float | None:
        """The one number that sums up a node, if the target has one."""
        target, typical = self._view.model.schema.target, self._view.typical(index)
        has_one = target.n_outputs == (2 if target.kind == "classes" else 1)
        return float(typical[self._watched]) if has_one and typical is not None else None

    def _colour(self, index: int) -> str:
        level, typical = self._level(index), self._view.typical(index)
        if level is not None:
            lead = level - self._average
            return to_hex(style.LOW_TO_HIGH(0.5 + 0.5 * lead / (self._reach[lead > 0] or 1)))
        has_key = self._view.model.schema.target.kind == "classes" and self._table.key
        if typical is None or not has_key or typical.max() <= 0.5:
            return style.NEUTRAL
        return style.tint(self._class_colours[np.argmax(typical)], 0.15 + 0.85 * typical.max())

    def _draw_heading(self, width: float) -> float:
        canvas, y = self._canvas, _MARGIN + 6.0
        canvas.text(_MARGIN, y, shorten(self._title, width, SIZE + 2, True), INK, SIZE + 2, bold=True)
        y += 4
        where = premise(self._view, self._root.index)
        for text, colour in ((where and f"Only the part where {where}.", INK), (self._note(), MUTED)):
            for line in wrap(text, width, 8, SMALL):
                canvas.text(_MARGIN, y := y + LINE, line, colour, SMALL)
        x = np.inf
        for colour, label in self._table.key:
            label = shorten(label, 200, SMALL)
            if x + 16 + width_of(label, SMALL) > width:
                x, y = _MARGIN, y + LINE + 4
            canvas.box(x, y - 5, 11, 11, colour, 2)
            canvas.text(x + 16, y, label, INK, SMALL)
            x += 28 + width_of(label, SMALL)
        return y + 14

    def _note(self) -> str:
        target = self._view.model.schema.target
        sentences = ["A branch is as wide as its share of the training rows."] if self._root.children else []
        if any(self._reach):
            if target.kind == "classes":
                label = shorten(label_text(target.classes[0][self._watched]), 200)
                sentences.append(f"The share of “{label}” is above average where it is orange, and below where blue.")
            else:
                sentences.append("Orange is above average, and blue below.")
        return " ".join([*sentences, self._table.note]).strip()
