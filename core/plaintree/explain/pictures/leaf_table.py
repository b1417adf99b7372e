"""The table at the right of a tree's picture, with a row for each leaf or folded subtree."""

from collections.abc import Sequence

import numpy as np
from matplotlib.ticker import MaxNLocator

from plaintree.arrays import Floats
from plaintree.explain import wording
from plaintree.explain.lines import PageView
from plaintree.explain.pictures import style
from plaintree.explain.pictures.picture import LINE_HEIGHT, Canvas
from plaintree.explain.pictures.style import INK, MUTED, SIZE, SMALL, TINY, WHITE, number, shorten, width_of
from plaintree.explain.pictures.tree_view import TreeView

_MAX_LABELLED_TARGETS = 8
_GAP = 14


class OutcomeColumn:
    """The column that plots each tip's training outcomes. This base class stands for no column."""

    heading = note = ""
    width = height = 0.0
    legend: Sequence[tuple[str, str]] = ()
    """Pairs of a colour and its label."""

    def draw(self, canvas: Canvas, x: float, y: float, node: int) -> None:
        pass


def _outcome_column(view: TreeView, tips: Sequence[int]) -> OutcomeColumn:
    if view.typical is None:
        return OutcomeColumn()
    if view.target.kind == "classes":
        return ClassShares(view, view.typical)
    is_one_number = view.target.kind == "numbers" and len(view.target.names) == 1
    return TargetSpreads(view, view.typical[:, 0], tips) if is_one_number else TargetBars(view, view.typical, tips)


class ClassShares(OutcomeColumn):
    """A stacked bar."""

    heading, height, width = "Class shares", 20.0, 170.0

    def __init__(self, view: TreeView, shares: Floats) -> None:
        self._shares, self._labels = shares, view.model.label_texts[0]
        self._colours = style.class_colours(view.model)
        has_legend = len(self._labels) <= len(style.PALETTE)
        self.legend = list(zip(self._colours, self._labels, strict=True)) if has_legend else ()

    def draw(self, canvas: Canvas, x: float, y: float, node: int) -> None:
        shares = self._shares[node]
        for k in np.flatnonzero(shares > 1e-3):
            width, colour, label = self.width * shares[k], self._colours[k], self._labels[k]
            share = ">99%" if 0.995 <= shares[k] < 1 else f"{100 * shares[k]:.0f}%"
            brief = share if self.legend else shorten(label, max(width - 6, 40), TINY)
            texts = style.printable(f"{label}: {share}"), brief
            with canvas.group(f"{label}: {wording.percent(shares[k])}"):
                canvas.box(x, y - 10, max(width - 1, 0.7), 20, colour)
                if text := next((text for text in texts if width_of(text, TINY) < width - 5), ""):
                    canvas.text(x + width / 2, y, text, style.text_colour_on(colour), TINY, align="center")
            x += width


def _centre_name(view: TreeView) -> str:
    return view.target.statistic if view.target.level else "mean"


class TargetSpreads(OutcomeColumn):
    """A histogram of a numeric target or, without the training rows, a bar from the overall mean to the leaf's."""

    height, width = 30.0, 210.0

    def __init__(self, view: TreeView, means: Floats, tips: Sequence[int]) -> None:
        self._view, self._means, rows = view, means, view.rows
        extent = [*means[[0, *tips]], *(np.quantile(rows.y, [0.005, 0.995]) if rows else [])]
        padding = (0.02 if rows else 0.08) * (np.ptp(extent) or abs(extent[0]) or 1)
        self._low, self._high, self._average = min(extent) - padding, max(extent) + padding, means[0]
        self.heading = "Distribution" if rows else f"Against the {view.target.statistic}"
        self.note = f"The black tick is a leaf's {_centre_name(view)}." if rows else ""

    def _x_position(self, x: float, value: float) -> float:
        return float(x + self.width * (value - self._low) / (self._high - self._low))

    def draw_axis(self, canvas: Canvas, x: float, top: float, bottom: float) -> None:
        widest = max(width_of(number(end, 3), TINY) for end in (self._low, self._high))
        locator = MaxNLocator(int(min(5, self.width // (widest + 16)) or 1), steps=[1, 2, 5, 10])
        for tick in locator.tick_values(self._low, self._high):
            if self._low <= tick <= self._high:
                tick_x, text = self._x_position(x, tick), style.tick_text(tick, self._low, self._high)
                canvas.line((tick_x, top + LINE_HEIGHT), (tick_x, bottom), style.GRID)
                canvas.text(tick_x, top + 8, text, MUTED, TINY, align="center")

    def draw(self, canvas: Canvas, x: float, y: float, node: int) -> None:
        view, mean = self._view, self._x_position(x, self._means[node])
        colour = style.ORANGE if self._means[node] > self._average else style.BLUE
        if view.rows is None:
            canvas.line((self._x_position(x, self._average), y), (mean, y), style.tint(colour, 0.7), 10)
        elif (reaching := view.reaching(node)).any():
            values = view.rows.y[reaching, 0]
            counts, edges = np.histogram(values, 30, (self._low, self._high), weights=view.rows.weights[reaching])
            tops = y + 13 - np.where(counts, np.maximum(26 * counts / (counts.max() or 1), 1), 0)
            xs, ys = [self._x_position(x, edge) for edge in edges.repeat(2)], [y + 13, *tops.repeat(2), y + 13]
            canvas.line((x, y + 13), (x + self.width, y + 13))
            canvas.area(list(zip(xs, ys, strict=True)), style.tint(colour, 0.55))
        canvas.line((mean, y - (14 if view.rows else 8)), (mean, y + (15 if view.rows else 8)), INK, 2)


class TargetBars(OutcomeColumn):
    """A bar for each target: horizontal and labelled, or vertical if the targets are many."""

    heading = "Each target"

    def __init__(self, view: TreeView, outputs: Floats, tips: Sequence[int]) -> None:
        self._outputs, self._names, self._are_flags = outputs, view.target.names, view.target.kind == "flags"
        values = outputs[[0, *tips]]
        self._low = np.minimum(values.min(axis=0), 0)
        self._span = np.ones(len(self._names)) if self._are_flags else np.maximum(values.max(axis=0), 0) - self._low
        self._span[self._span == 0] = 1
        self._is_horizontal = len(self._names) <= _MAX_LABELLED_TARGETS
        self._name_width = min(120, max(width_of(name, TINY) for name in self._names)) + 8
        self.width = self._name_width + 160 if self._is_horizontal else min(400.0, 12.0 * len(self._names))
        self.height = 13.0 * len(self._names) if self._is_horizontal else 34.0
        self.note = "A bar is the share of yes." if self._are_flags else "Each target's bars have their own scale."
        self.note += "" if self._is_horizontal else f" From left to right: {', '.join(self._names)}."

    def draw(self, canvas: Canvas, x: float, y: float, node: int) -> None:
        for k, value in enumerate(self._outputs[node]):
            start, end = sorted((edge - self._low[k]) / self._span[k] for edge in (0, value))
            text, top = wording.percent(value) if self._are_flags else number(value, 3), y - self.height / 2
            with canvas.group(f"{self._names[k]}: {text}"):
                if self._is_horizontal:
                    left, middle = x + self._name_width, top + 13 * k + 6.5
                    name = shorten(self._names[k], self._name_width - 8, TINY)
                    canvas.text(left - 8, middle, name, MUTED, TINY, align="right")
                    canvas.box(left, middle - 5, 100, 10, style.FAINT)
                    canvas.box(left + 100 * start, middle - 5, 100 * (end - start), 10, style.series_colour(k))
                    canvas.text(left + 106, middle, text, INK, TINY)
                else:
                    step = self.width / len(self._names)
                    canvas.box(x + k * step, top, 0.8 * step, self.height, style.FAINT if k // 5 % 2 else WHITE)
                    bar_top, bar_height = top + (1 - end) * self.height, (end - start) * self.height
                    canvas.box(x + k * step, bar_top, 0.8 * step, bar_height, style.BLUE)


class LeafTable:
    def __init__(self, view: TreeView, tips: Sequence[int], room: float) -> None:
        """The column of outcomes is left out if the table would be wider than `room`."""
        self._view, self.outcomes = view, _outcome_column(view, tips)
        self._page = PageView(view.model) if view.model.has_lines else None
        self._rule_width = max(24, *(width_of(self._rules(node), SMALL, True) + 12 for node in tips))
        self._text_room = room - self._rule_width - 2 * _GAP - 60
        widths = [self._prediction_width(node) for node in tips]
        self._prediction_heading = "Start" if self._page else "Prediction" if any(widths) else ""
        self._outcomes_x = self._rule_width + _GAP + max(*widths, width_of(self._prediction_heading, SMALL)) + _GAP
        rows_width = max(32, *(width_of(self._rows(node), SMALL) for node in tips))
        if self._outcomes_x + self.outcomes.width + _GAP + rows_width > room:
            self.outcomes = OutcomeColumn()
        self.width = self._outcomes_x + (self.outcomes.width + _GAP if self.outcomes.width else 0) + rows_width
        self.heading_height = 36 if isinstance(self.outcomes, TargetSpreads) else 24

    @property
    def row_height(self) -> float:
        return max(2 * LINE_HEIGHT, self.outcomes.height)

    def draw_heading(self, canvas: Canvas, x: float, top: float, bottom: float) -> None:
        canvas.text(x, top + 8, "Rule", MUTED, SMALL)
        canvas.text(x + self._rule_width + _GAP, top + 8, self._prediction_heading, MUTED, SMALL)
        canvas.text(x + self.width, top + 8, "Rows", MUTED, SMALL, align="right")
        canvas.line((x, top + 19), (x + self.width, top + 19))
        canvas.text(x + self._outcomes_x, top + 8, self.outcomes.heading, MUTED, SMALL)
        if isinstance(self.outcomes, TargetSpreads):
            self.outcomes.draw_axis(canvas, x + self._outcomes_x, top + 21, bottom)

    def draw_row(self, canvas: Canvas, x: float, y: float, node: int) -> None:
        is_leaf, left = self._view.tree.is_leaf[node], x + self._rule_width + _GAP
        canvas.box(x, y - 11, self._rule_width, 22, INK if is_leaf else WHITE, 6, INK)
        canvas.text(x + self._rule_width / 2, y, self._rules(node), WHITE if is_leaf else INK, SMALL, True, "center")
        main, detail = self._prediction(node)
        main_y = y - LINE_HEIGHT / 2 if detail else y
        canvas.text(left, main_y, main, INK if is_leaf else MUTED, SIZE + is_leaf, bold=is_leaf)
        canvas.text(left, y + LINE_HEIGHT / 2, detail, MUTED, SMALL)
        self.outcomes.draw(canvas, x + self._outcomes_x, y, node)
        canvas.text(x + self.width, y, self._rows(node), INK, SMALL, align="right")

    def _rules(self, node: int) -> str:
        first, last = self._view.first_rules[node], self._view.last_rules[node]
        return f"{first}" if first == last else f"{first}–{last}"

    def _rows(self, node: int) -> str:
        return f"{wording.count(round(self._view.nodes[node].rows, 1)):,}"

    def _prediction_width(self, node: int) -> float:
        main, detail = self._prediction(node)
        return max(width_of(main, SIZE + 1, True), width_of(detail, SMALL))

    def _prediction(self, node: int) -> tuple[str, str]:
        """The main line of text, and a smaller one under it, which may be empty."""
        view, target = self._view, self._view.target
        if not view.tree.is_leaf[node]:
            means = view.typical if isinstance(self.outcomes, TargetSpreads) else None
            detail = "folded" if means is None else f"{_centre_name(view)} {number(means[node, 0])}"
            return f"{view.last_rules[node] - view.first_rules[node] + 1:,} rules", detail
        if page := self._page:
            start = page.start_phrase(page.starts[node])
            if len(page.outputs) == 1:
                return start.replace("-", "−"), ""
            # Cut in the middle, it would give the first amount to the last class.
            return "", start if width_of(start, SMALL) <= min(400, self._text_room) else "on the page"
        if view.tree.has_formulas:
            return "formula", ""
        outputs = view.model.linked(view.tree.values[node : node + 1])
        if target.kind == "classes":
            chosen = int(view.model.decide(outputs)[0, 0])
            label = shorten(view.model.label_texts[0][chosen], min(160, self._text_room), SIZE + 1, True)
            return label, wording.percent(outputs[0, chosen])
        if target.kind == "flags" or len(target.names) > 1:
            return "", ""
        return number(float(wording.approximate(outputs[0, 0], view.spread)), 12), ""
