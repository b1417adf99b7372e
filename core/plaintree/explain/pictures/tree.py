"""Lay out and draw a tree from left to right, so that conditions fit on the branches and the leaves form a table.

Where that would be too wide, the tree is an indented outline beside the same table.
"""

from collections.abc import Sequence, Set
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
from matplotlib.colors import to_hex

from plaintree.explain import conditions, wording
from plaintree.explain.pictures import style
from plaintree.explain.pictures.leaf_table import LeafTable
from plaintree.explain.pictures.picture import LINE_HEIGHT, Canvas, Picture, Point
from plaintree.explain.pictures.style import INK, MUTED, SIZE, SMALL, TINY, number, shorten, width_of, wrap
from plaintree.explain.pictures.tree_view import DrawnNode, TreeView

_MARGIN = 16
_BEND = 34
_ROOT_THICKNESS = 22
"""The thickness of the branch that holds all the rows."""
_CAPTION_WIDTH, _LEAF_CAPTION_WIDTH = 140, 170
_INDENT, _OUTLINE_WIDTH = 20, 900


@dataclass(frozen=True)
class Caption:
    """A branch's label: the feature or sum that is tested, and under it the branch's values in bold."""

    subject: Sequence[str]
    values_text: Sequence[str]
    tooltip: str

    @property
    def height(self) -> float:
        return LINE_HEIGHT * (len(self.subject) + len(self.values_text))

    @property
    def width(self) -> float:
        subject_widths = [width_of(line, SMALL) for line in self.subject]
        return max([*subject_widths, *(width_of(line, bold=True) for line in self.values_text)], default=0)

    def draw(self, canvas: Canvas, x: float, bottom: float) -> None:
        for position, line in enumerate([*self.subject, *self.values_text]):
            middle, is_bold = bottom - self.height + LINE_HEIGHT * (position + 0.5), position >= len(self.subject)
            canvas.text(x, middle, line, INK if is_bold else MUTED, SIZE if is_bold else SMALL, bold=is_bold)


def branch_caption(view: TreeView, index: int, width: float) -> Caption:
    constraint = view.narrowed_constraint(index)
    condition = conditions.describe(view.features, constraint).text
    subject = conditions.subject_text(view.features, constraint.subject)
    text = condition[1:-1] if condition.startswith(f"({subject}") and condition.endswith(")") else condition
    values_text = text.removeprefix(subject).strip()
    for ascii_sign, sign in (("<= ", "≤ "), (">= ", "≥ ")):
        values_text = sign + values_text.removeprefix(ascii_sign) if values_text.startswith(ascii_sign) else values_text
    lines = 2 if isinstance(constraint.subject, int) else 6
    return Caption(wrap(subject, width, lines, SMALL), wrap(values_text, width, 3, bold=True), condition)


@dataclass
class _Branch:
    """A branch starts at the x of its parent's fork, curves to the height `y`, and forks at the x `end`."""

    caption: Caption
    thickness: float
    start: float
    end: float = 0.0
    y: float = 0.0

    @property
    def caption_x(self) -> float:
        return self.start + _BEND + self.thickness / 4 * (self.start > 0)


class TreeDrawing:
    """Lays the tree out in x and then in y, and draws it. If there is a `path`, the nodes outside it are dimmed."""

    def __init__(self, view: TreeView, root: DrawnNode, path: Set[int]) -> None:
        self._view, self._root, self._path, self._canvas = view, root, path, Canvas()
        tips = [drawn.index for drawn in root.walk() if not drawn.children]
        self._table = LeafTable(view, tips, style.most_width() - 2 * _MARGIN)
        self._branches: dict[DrawnNode, _Branch] = {}
        target = view.target
        self._positive = int(view.model.positive != 0) if target.kind == "classes" else 0
        # Branches are coloured by how far one number, a mean or the positive class's share, lies from the root's.
        self._deviations, self._max_deviations = None, (0.0, 0.0)
        if view.typical is not None and target.n_outputs == (2 if target.kind == "classes" else 1):
            self._deviations = view.typical[:, self._positive] - view.typical[0, self._positive]
            shown = self._deviations[[drawn.index for drawn in root.walk()]]
            self._max_deviations = -shown.min(initial=0), shown.max(initial=0)

    def picture(self) -> Picture:
        canvas, root = self._canvas, self._root
        name, rows = f"Node {root.index}" if root.index else "All", wording.rows_text(self._view.nodes[root.index].rows)
        self._layout_x(root, Caption([name], wrap(rows, _CAPTION_WIDTH, 2, bold=True), rows), _MARGIN - _BEND)
        self._table_x = max(max(branch.end for branch in self._branches.values()), 150)
        for drawn in root.walk():  # A tip's branch runs up to the table, so its caption can now be wider.
            if drawn is not root and not drawn.children:
                branch = self._branches[drawn]
                branch.caption = branch_caption(self._view, drawn.index, self._table_x - branch.caption_x - 7)
        width = self._table_x + self._table.width + _MARGIN
        if width > style.most_width():
            return self._outline(min(style.most_width(), _OUTLINE_WIDTH))
        widths = ["A branch is as wide as its share of the training rows."] if root.children else []
        top = self._draw_heading(width - 2 * _MARGIN, *widths)
        bottom = self._layout_y(root, top + self._table.heading_height)
        self._table.draw_heading(canvas, self._table_x, top, bottom)
        self._draw(root, None)
        return canvas.picture(width, bottom + _MARGIN, self._title)

    def _outline(self, width: float) -> Picture:
        """Each branch hangs from its parent. A tip's row stands beside its condition or, without room, under it."""
        canvas, table, right = self._canvas, self._table, width - _MARGIN
        table_x, depths = right - table.width, {self._root: 0}
        for drawn in self._root.walk():
            depths |= dict.fromkeys(drawn.children, depths[drawn] + 1)
        indent = min(_INDENT, 0.35 * width / max(1, *depths.values()))
        is_beside = table_x - _MARGIN - indent * max(depths.values()) > _LEAF_CAPTION_WIDTH
        top = self._draw_heading(width - 2 * _MARGIN)
        y, rows, forks = top + table.heading_height, [], dict[DrawnNode, Point]()
        for drawn in self._root.walk():
            x, is_tip = _MARGIN + indent * depths[drawn], not drawn.children
            text = style.with_signs(self._branches[drawn].caption.tooltip)
            text += f" ({footnote})" if (footnote := self._footnote(drawn)) else ""
            lines = wrap(text, (table_x - 8 if is_beside else right) - x - 10, 6)
            height = LINE_HEIGHT * len(lines) + 8.0
            height = max(height, table.row_height + 6) if is_tip and is_beside else height
            rows.append((drawn, x, middle := y + height / 2, lines))
            forks |= dict.fromkeys(drawn.children, (x + 3, middle))
            y += height + (table.row_height + 4) * (is_tip and not is_beside)
        table.draw_heading(canvas, table_x, top, y)
        for drawn, x, middle, lines in rows:
            with self._group(drawn):
                if fork := forks.get(drawn):
                    stroke = self._colour(drawn.index), 2.5 if drawn.index in self._path else 1.5
                    canvas.line(fork, (fork[0], middle), *stroke)
                    canvas.line((fork[0], middle), (x + 4, middle), *stroke)
                for position, line in enumerate(lines):
                    canvas.text(x + 10, middle + LINE_HEIGHT * (position - (len(lines) - 1) / 2), line)
                if not drawn.children:
                    under = (LINE_HEIGHT * len(lines) + table.row_height) / 2 + 3
                    table.draw_row(canvas, table_x, middle + under * (not is_beside), drawn.index)
        return canvas.picture(width, y + _MARGIN, self._title)

    def _group(self, drawn: DrawnNode) -> AbstractContextManager[None]:
        index, node, tooltip = drawn.index, self._view.nodes[drawn.index], self._branches[drawn].caption.tooltip
        return self._canvas.group(
            tooltip if drawn is self._root else f"{tooltip}\n{wording.rows_text(node.rows)}",
            data_node=index,
            data_rule=None if node.children else self._view.first_rules[index],
            data_folded=None if drawn.children or not node.children else "true",
            dimmed=bool(self._path) and index not in self._path,
        )

    @property
    def _title(self) -> str:
        names = self._view.target.names
        if self._view.target.level:
            return f"The tree for the {self._view.target.statistic} of {names[0]}"
        return f"The tree for {', '.join(names) if len(names) <= 3 else f'{len(names)} targets'}"

    def _layout_x(self, drawn: DrawnNode, caption: Caption, start: float) -> None:
        view = self._view
        thickness = _ROOT_THICKNESS * view.nodes[drawn.index].weight / (view.nodes[self._root.index].weight or 1)
        branch = self._branches[drawn] = _Branch(caption, thickness, start)
        footnote = width_of(self._footnote(drawn), TINY)
        branch.end = branch.caption_x + max(caption.width, footnote, 24) + 8
        for child in drawn.children:
            width = _CAPTION_WIDTH if child.children else _LEAF_CAPTION_WIDTH
            self._layout_x(child, branch_caption(view, child.index, width), branch.end)

    def _layout_y(self, drawn: DrawnNode, top: float) -> float:
        """Stack the tips downwards from `top` and centre each parent on its children. Return the bottom."""
        branch = self._branches[drawn]
        above, below = branch.caption.height + branch.thickness / 2 + 3, branch.thickness / 2 + 6
        if not drawn.children:
            half = self._table.row_height / 2
            branch.y = top + max(above, half + 4)
            return branch.y + max(below, half + 4)
        bottom = top
        for child in drawn.children:
            bottom = self._layout_y(child, bottom)
        branch.y = (self._branches[drawn.children[0]].y + self._branches[drawn.children[-1]].y) / 2
        shift = max(0, top + above - branch.y)
        for descendant in drawn.walk() if shift else ():
            self._branches[descendant].y += shift
        return max(bottom + shift, branch.y + below + 20)

    def _footnote(self, drawn: DrawnNode) -> str:
        omitted = f"{drawn.n_omitted:,} small branches not shown" if drawn.n_omitted else ""
        p = self._view.nodes[drawn.index].statistics.get("p_value")
        p_value = "" if p is None else "p < 0.001" if p < 0.001 else f"p = {number(p, 2)}"
        return "; ".join(filter(None, [p_value, omitted])) if drawn.children else ""

    def _draw(self, drawn: DrawnNode, start_y: float | None) -> None:
        """`start_y` is the height at which the branch leaves its parent."""
        canvas, branch, index = self._canvas, self._branches[drawn], drawn.index
        node, is_on_path = self._view.nodes[index], index in self._path
        with self._group(drawn):
            end = branch.end if drawn.children else self._table_x, branch.y
            stroke = self._colour(index), max(branch.thickness, 3 if is_on_path else 1.5), not node.weight
            if start_y is None:
                canvas.ribbon((_MARGIN, branch.y), 1, end, *stroke)
            else:
                canvas.ribbon((branch.start, start_y), _BEND, end, *stroke)
            x, under = branch.caption_x, branch.y + branch.thickness / 2 + 11
            branch.caption.draw(canvas, x + 2, branch.y - branch.thickness / 2 - 2)
            if drawn.children:
                if footnote := self._footnote(drawn):
                    canvas.text(x + 2, under, footnote, MUTED, TINY)
            else:
                self._table.draw_row(canvas, self._table_x, branch.y, index)
        edge = branch.y - branch.thickness / 2
        for child in drawn.children:
            self._draw(child, edge + self._branches[child].thickness / 2)
            edge += self._branches[child].thickness

    def _colour(self, index: int) -> str:
        if self._deviations is not None:
            deviation = float(self._deviations[index])
            return to_hex(style.LOW_TO_HIGH(0.5 + 0.5 * deviation / (self._max_deviations[deviation > 0] or 1)))
        legend, typical = self._table.outcomes.legend, self._view.typical
        if typical is None or not legend or typical[index].max() <= 0.5:
            return style.NEUTRAL
        colour, _ = legend[typical[index].argmax()]
        return style.tint(colour, 0.15 + 0.85 * typical[index].max())

    def _draw_heading(self, width: float, *notes: str) -> float:
        canvas, y = self._canvas, _MARGIN + 6.0
        canvas.text(_MARGIN, y, shorten(self._title, width, SIZE + 2, True), INK, SIZE + 2, bold=True)
        y += 4
        where = self._view.path_text(self._root.index)
        for text, colour in (
            (where and f"Only the part where {where}.", INK),
            (" ".join([*notes, self._note()]), MUTED),
        ):
            for line in wrap(text, width, 20, SMALL):
                canvas.text(_MARGIN, y := y + LINE_HEIGHT, line, colour, SMALL)
        x = np.inf
        for colour, label in self._table.outcomes.legend:
            label = shorten(label, 200, SMALL)
            if x + 16 + width_of(label, SMALL) > width:
                x, y = _MARGIN, y + LINE_HEIGHT + 4
            canvas.box(x, y - 5, 11, 11, colour, 2)
            canvas.text(x + 16, y, label, INK, SMALL)
            x += 28 + width_of(label, SMALL)
        return y + 14

    def _note(self) -> str:
        sentences = []
        if self._view.model.has_lines:
            sentences.append("A rule gives only the start, which the lines of the page then change.")
        elif self._view.tree.has_formulas:
            sentences.append("Each rule's answer is a formula, which the list of rules gives.")
        if any(self._max_deviations):
            if self._view.target.kind == "classes":
                label = shorten(self._view.model.label_texts[0][self._positive], 200)
                sentences.append(f"The share of “{label}” is above average where it is orange, and below where blue.")
            else:
                usual = f"the overall {self._view.target.statistic}" if self._view.target.level else "average"
                sentences.append(f"Orange is above {usual}, and blue below.")
        return " ".join([*sentences, self._table.outcomes.note]).strip()
