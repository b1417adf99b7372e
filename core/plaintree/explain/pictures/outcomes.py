"""What a tree's picture shows beside each leaf: class shares, the target's distribution, or a bar for each target."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from matplotlib.ticker import MaxNLocator

from plaintree.explain import wording
from plaintree.explain.pictures import style
from plaintree.explain.pictures.canvas import LINE, Canvas
from plaintree.explain.pictures.style import BLUE, INK, MUTED, RULE, WHITE
from plaintree.explain.pictures.text import SIZE, number, printable, shorten, tick_text, width_of
from plaintree.explain.pictures.view import TreeView
from plaintree.table.features import label_text

_SMALL = SIZE - 2
_NAMED_TARGETS = 8


class Outcomes(Protocol):
    heading: str
    width: float
    height: float
    key: Sequence[tuple[str, str]]
    """Colours and what they stand for."""
    note: str

    def draw_scale(self, canvas: Canvas, x: float, top: float, bottom: float) -> None: ...

    def draw(self, canvas: Canvas, x: float, y: float, node: int) -> None: ...


def outcomes_of(view: TreeView, tips: Sequence[int]) -> Outcomes | None:
    target = view.model.schema.target
    if view.typical(0) is None:
        return None
    if target.kind == "classes":
        return ClassShares(view)
    return Distributions(view, tips) if target.kind == "numbers" and len(target.names) == 1 else TargetBars(view, tips)


class ClassShares:
    heading, height, note = "Class shares", 20.0, ""

    def __init__(self, view: TreeView) -> None:
        self._view, self._labels = view, [label_text(label) for label in view.model.schema.target.classes[0]]
        self.width = 140.0 if view.tree.has_formulas else 170.0
        self._colours = style.class_colours(view.model)
        is_listable = len(self._labels) <= len(style.PALETTE)
        self.key: Sequence[tuple[str, str]] = list(zip(self._colours, self._labels, strict=True)) if is_listable else ()

    def draw_scale(self, canvas: Canvas, x: float, top: float, bottom: float) -> None:
        """Shares need none."""

    def draw(self, canvas: Canvas, x: float, y: float, node: int) -> None:
        if (shares := self._view.typical(node)) is None:
            return
        for k in np.flatnonzero(shares > 1e-3):
            width, colour, label = self.width * shares[k], self._colours[k], self._labels[k]
            share = ">99%" if 0.995 <= shares[k] < 1 else f"{100 * shares[k]:.0f}%"
            texts = [printable(f"{label} {share}"), share if self.key else shorten(label, max(width - 6, 40), _SMALL)]
            with canvas.group(f"{label}: {wording.percent(shares[k])}"):
                canvas.box(x, y - 10, max(width - 1, 0.7), 20, colour)
                if text := next((text for text in texts if width_of(text, _SMALL) < width - 5), ""):
                    canvas.text(x + width / 2, y, text, style.text_colour_on(colour), _SMALL, align="center")
            x += width


class Distributions:
    height = 30.0
    key: Sequence[tuple[str, str]] = ()

    def __init__(self, view: TreeView, tips: Sequence[int]) -> None:
        self._view, rows = view, view.rows
        self.width = 160.0 if view.tree.has_formulas else 210.0
        means = [typical[0] for node in [0, *tips] if (typical := view.typical(node)) is not None]
        reach = [*means, *(np.quantile(rows.y, [0.005, 0.995]) if rows else [])]
        slack = (0.02 if rows else 0.08) * (np.ptp(reach) or abs(reach[0]) or 1)
        self._low, self._high, self._average = min(reach) - slack, max(reach) + slack, means[0]
        self.heading = "Distribution" if rows else "Against the average"
        self.note = "The black tick is a leaf's mean." if rows else ""

    def _at(self, x: float, value: float) -> float:
        return float(x + self.width * (value - self._low) / (self._high - self._low))

    def draw_scale(self, canvas: Canvas, x: float, top: float, bottom: float) -> None:
        widest = max(width_of(number(end, 3), _SMALL) for end in (self._low, self._high))
        for tick in MaxNLocator(int(min(5, self.width // (widest + 16)) or 1), steps=[1, 2, 5, 10]).tick_values(
            self._low, self._high
        ):
            if self._low <= tick <= self._high:
                canvas.line((self._at(x, tick), top + LINE), (self._at(x, tick), bottom), style.GRID)
                text = tick_text(tick, self._low, self._high)
                canvas.text(self._at(x, tick), top + 8, text, MUTED, _SMALL, align="center")

    def draw(self, canvas: Canvas, x: float, y: float, node: int) -> None:
        view, typical = self._view, self._view.typical(node)
        if typical is None:
            return
        mean, colour = self._at(x, typical[0]), style.ORANGE if typical[0] > self._average else BLUE
        if view.rows is None:
            canvas.line((self._at(x, self._average), y), (mean, y), style.tint(colour, 0.7), 10)
        elif (reaching := view.reaching(node)).any():
            values = view.rows.y[reaching, 0]
            counts, edges = np.histogram(values, 30, (self._low, self._high), weights=view.rows.weights[reaching])
            tops = y + 13 - np.where(counts, np.maximum(26 * counts / (counts.max() or 1), 1), 0)
            outline = zip([self._at(x, at) for at in edges.repeat(2)], [y + 13, *tops.repeat(2), y + 13], strict=True)
            canvas.line((x, y + 13), (x + self.width, y + 13), RULE)
            canvas.area(list(outline), style.tint(colour, 0.55))
        canvas.line((mean, y - (14 if view.rows else 8)), (mean, y + (15 if view.rows else 8)), INK, 2)


class TargetBars:
    """Lying, with names and values, or standing if the targets are many."""

    heading = "Each target"
    key: Sequence[tuple[str, str]] = ()

    def __init__(self, view: TreeView, tips: Sequence[int]) -> None:
        self._view, target = view, view.model.schema.target
        self._names, self._are_flags = target.names, target.kind == "flags"
        values = np.array([typical for node in [0, *tips] if (typical := view.typical(node)) is not None])
        self._low = np.minimum(values.min(axis=0), 0)
        self._span = np.ones(len(self._names)) if self._are_flags else np.maximum(values.max(axis=0), 0) - self._low
        self._span[self._span == 0] = 1
        self._lying = len(self._names) <= _NAMED_TARGETS
        self._name_width = min(120, max(width_of(name, _SMALL) for name in self._names)) + 8
        self.width = self._name_width + 160 if self._lying else min(400.0, 12.0 * len(self._names))
        self.height = 13.0 * len(self._names) if self._lying else 34.0
        self.note = "A bar is the share of yes." if self._are_flags else "Each target's bars have their own scale."
        self.note += "" if self._lying else f" From left to right: {', '.join(self._names)}."

    def draw_scale(self, canvas: Canvas, x: float, top: float, bottom: float) -> None:
        """Each bar states its value."""

    def draw(self, canvas: Canvas, x: float, y: float, node: int) -> None:
        typical = self._view.typical(node)
        for k, value in enumerate([] if typical is None else typical):
            start, end = sorted((at - self._low[k]) / self._span[k] for at in (0, value))
            text, top = wording.percent(value) if self._are_flags else number(value, 3), y - self.height / 2
            with canvas.group(f"{self._names[k]}: {text}"):
                if self._lying:
                    left, middle = x + self._name_width, top + 13 * k + 6.5
                    name = shorten(self._names[k], self._name_width - 8, _SMALL)
                    canvas.text(left - 8, middle, name, MUTED, _SMALL, align="right")
                    canvas.box(left, middle - 5, 100, 10, style.FAINT)
                    canvas.box(left + 100 * start, middle - 5, 100 * (end - start), 10, style.series_colour(k))
                    canvas.text(left + 106, middle, text, INK, _SMALL)
                else:
                    step = self.width / len(self._names)
                    canvas.box(x + k * step, top, 0.8 * step, self.height, style.FAINT if k // 5 % 2 else WHITE)
                    canvas.box(
                        x + k * step, top + (1 - end) * self.height, 0.8 * step, (end - start) * self.height, BLUE
                    )
