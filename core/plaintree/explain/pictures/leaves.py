"""The table at the right of a tree's picture: a row for each leaf or folded subtree."""

from collections.abc import Sequence

from plaintree.explain import wording
from plaintree.explain.pictures.canvas import LINE, Canvas
from plaintree.explain.pictures.formulas import Formulas
from plaintree.explain.pictures.outcomes import Distributions, outcomes_of
from plaintree.explain.pictures.style import FAINT, INK, MUTED, RULE, WHITE
from plaintree.explain.pictures.text import SIZE, number, shorten, width_of
from plaintree.explain.pictures.view import TreeView
from plaintree.table.features import label_text

_GAP = 14
_SMALL = SIZE - 1


class LeafTable:
    def __init__(self, view: TreeView, tips: Sequence[int], formulas: Formulas) -> None:
        self._view, self._formulas, self._outcomes = view, formulas, outcomes_of(view, tips)
        self._rule_width = max(24, *(width_of(self._rules(node), _SMALL, True) + 12 for node in tips))
        widths = [self._prediction_width(node) for node in tips]
        self._prediction_heading = formulas.heading if view.tree.has_formulas else "Prediction" if any(widths) else ""
        self._outcomes_at = self._rule_width + _GAP + max(*widths, width_of(self._prediction_heading, _SMALL)) + _GAP
        rows_width = max(32, *(width_of(self._rows(node), _SMALL) for node in tips))
        self.width = self._outcomes_at + (self._outcomes.width + _GAP if self._outcomes else 0) + rows_width
        self.heading_height = 36 if isinstance(self._outcomes, Distributions) else 24
        self.key = self._outcomes.key if self._outcomes else ()
        self.note = self._outcomes.note if self._outcomes else ""

    def height(self, node: int) -> float:
        return max(
            2 * LINE,
            self._outcomes.height if self._outcomes else 0,
            self._formulas.sum_height(node) if self._formulas.has_sum(node) else 0,
        )

    def draw_heading(self, canvas: Canvas, x: float, top: float, bottom: float) -> None:
        canvas.text(x, top + 8, "Rule", MUTED, _SMALL)
        canvas.text(x + self._rule_width + _GAP, top + 8, self._prediction_heading, MUTED, _SMALL)
        canvas.text(x + self.width, top + 8, "Rows", MUTED, _SMALL, align="right")
        canvas.line((x, top + 19), (x + self.width, top + 19), RULE)
        if self._outcomes:
            canvas.text(x + self._outcomes_at, top + 8, self._outcomes.heading, MUTED, _SMALL)
            self._outcomes.draw_scale(canvas, x + self._outcomes_at, top + 21, bottom)

    def draw_row(self, canvas: Canvas, x: float, y: float, node: int) -> None:
        is_leaf, left = self._view.tree.is_leaf[node], x + self._rule_width + _GAP
        canvas.box(x, y - 11, self._rule_width, 22, INK if is_leaf else WHITE, 6, INK)
        canvas.text(x + self._rule_width / 2, y, self._rules(node), WHITE if is_leaf else INK, _SMALL, True, "center")
        if self._formulas.has_sum(node):
            self._formulas.draw_sum(canvas, left, y, node)
            canvas.line((left, end := y + self.height(node) / 2 + 4), (x + self.width, end), FAINT)
        else:
            main, detail = self._prediction(node)
            canvas.text(left, y - LINE / 2 * bool(detail), main, INK if is_leaf else MUTED, SIZE + is_leaf, is_leaf)
            canvas.text(left, y + LINE / 2, detail, MUTED, _SMALL)
        if self._outcomes:
            self._outcomes.draw(canvas, x + self._outcomes_at, y, node)
        canvas.text(x + self.width, y, self._rows(node), INK, _SMALL, align="right")

    def _rules(self, node: int) -> str:
        first, last = self._view.first_rules[node], self._view.last_rules[node]
        return f"{first}" if first == last else f"{first}–{last}"

    def _rows(self, node: int) -> str:
        return f"{wording.count(round(self._view.nodes[node].rows, 1)):,}"

    def _mean(self, node: int) -> str:
        typical = self._view.typical(node)
        is_one_number = typical is not None and len(typical) == 1 and not self._view.model.schema.target.classes
        return f"mean {number(typical[0])}" if is_one_number and typical is not None else ""

    def _prediction_width(self, node: int) -> float:
        if self._formulas.has_sum(node):
            return self._formulas.sum_width(node)
        main, detail = self._prediction(node)
        return max(width_of(main, SIZE + 1, True), width_of(detail, _SMALL))

    def _prediction(self, node: int) -> tuple[str, str]:
        """A line, and perhaps a smaller one."""
        view, target = self._view, self._view.model.schema.target
        if not view.tree.is_leaf[node]:
            return f"{view.last_rules[node] - view.first_rules[node] + 1:,} rules", self._mean(node) or "folded"
        outputs = view.model.linked(view.tree.values[node : node + 1])
        if target.kind == "classes":
            chosen = int(view.model.decide(outputs)[0, 0])
            label = shorten(label_text(target.classes[0][chosen]), 160, SIZE + 1, True)
            return label, wording.percent(outputs[0, chosen])
        if target.kind == "flags" or len(target.names) > 1:
            return "", ""
        return number(float(wording.approximate(outputs[0, 0], view.spread)), 12), ""
