"""Charts of a model's report: held-out curves and errors, the choice of size, importance and reliability."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Circle, Rectangle
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from plaintree.assess.reliability import Reliability
from plaintree.explain import wording
from plaintree.explain.importance import importance
from plaintree.explain.pictures import style
from plaintree.explain.pictures.picture import LINE_HEIGHT, Canvas, Picture, to_picture
from plaintree.explain.pictures.style import BLUE, INK, MUTED, NEUTRAL, ORANGE, REFERENCE_LINE, SMALL, WHITE, shorten
from plaintree.explain.report import PruningStep, SkillBySize
from plaintree.model.assessment import Curves, Residuals
from plaintree.model.model import Model

_MAX_BARS = 15
_BAR_STEP = 24


class _ClassChart:
    """A chart with percentage axes and a line for each class. Lines differ by dashes too, for colour-blind readers."""

    def __init__(self, title: str, note: str, curves: Sequence[Curves], colours: Sequence[str]) -> None:
        self._title = title + (f" for “{curves[0].label}”" if len(curves) == 1 else ", each class against the rest")
        self._figure, self.axes = style.chart(self._title, note)
        self._curves, self._colours, self._lines = curves, colours, list[Any]()
        for axis in (self.axes.xaxis, self.axes.yaxis):
            axis.set_major_formatter(style.ValueFormatter(style.percent_tick))

    def plot(self, k: int, points: Sequence[tuple[float, float]], **properties: Any) -> None:
        xs, ys = np.reshape(points, (-1, 2)).T
        self._lines += self.axes.plot(xs, ys, color=self._colours[k], linestyle=style.DASHES[k], **properties)

    def picture(self, x_label: str, y_label: str, top: float = 1) -> Picture:
        limits = -0.02 * top, 1.02 * top
        self.axes.set(xlabel=x_label, ylabel=y_label, xlim=limits, ylim=limits)
        if len(self._curves) > 1:
            labels = [shorten(curve.label, 84, SMALL) for curve in self._curves]
            style.legend_below(self._figure, 4, handles=self._lines, labels=labels)
        return to_picture(self._figure, self._title)


def draw_roc(curves: Sequence[Curves], colours: Sequence[str]) -> Picture:
    chart = _ClassChart("ROC", "On held-out rows. The top left is perfect; the diagonal is guessing.", curves, colours)
    chart.axes.plot([0, 1], [0, 1], **REFERENCE_LINE)
    for k, curve in enumerate(curves):
        points = [(point.false_positive_rate, point.true_positive_rate) for point in curve.roc]
        chart.plot(k, sorted([(0, 0), *points, (1, 1)]))
    return chart.picture("Other rows flagged (false positive rate)", "Cases found (true positive rate)")


def draw_precision_recall(curves: Sequence[Curves], colours: Sequence[str]) -> Picture:
    note = "On held-out rows. The top right is perfect" + ("; the level line is guessing." if len(curves) == 1 else ".")
    chart = _ClassChart("Precision and recall", note, curves, colours)
    if len(curves) == 1:
        chart.axes.axhline(curves[0].rate, **REFERENCE_LINE)
    for k, curve in enumerate(curves):
        ordered = sorted(curve.precision_recall, key=lambda point: -point.threshold)
        points = [(point.recall, point.precision) for point in ordered]
        # Steps, since a straight line between two thresholds would promise more precision than there is.
        chart.plot(k, [*((0, precision) for _, precision in points[:1]), *points], drawstyle="steps-pre")
    return chart.picture("Cases found (recall)", "Flags that are right (precision)")


def draw_calibration(curves: Sequence[Curves], colours: Sequence[str]) -> Picture:
    note = "On held-out rows. On the diagonal, a probability means what it says."
    chart = _ClassChart("Calibration", note + " Bars are 95% intervals." * (len(curves) == 1), curves, colours)
    chart.axes.plot([0, 1], [0, 1], **REFERENCE_LINE)
    top = 0.01
    for k, curve in enumerate(curves):
        points = sorted((point.predicted, point.observed.value) for point in curve.calibration)
        chart.plot(k, points, marker=style.MARKERS[k], markersize=5, linewidth=1.5)
        for point in curve.calibration:
            low, high = point.observed.low, point.observed.high
            top = max(top, point.predicted, high or point.observed.value)
            if len(curves) == 1 and low is not None and high is not None:
                chart.axes.plot([point.predicted] * 2, [low, high], color=colours[k], lw=1)
    return chart.picture("Predicted probability", "Observed share", min(1, 1.05 * top))


def draw_predictions(target: str, residuals: Residuals, statistic: str | None = None) -> Picture:
    title = f"Predicted and actual {target}"
    are_groups = any(point.rows > 1 for point in residuals.points)
    subject = "Means of held-out rows, ± one standard deviation" if are_groups else "A sample of held-out rows"
    if statistic:
        subject, are_groups = f"The {statistic} of held-out rows, in groups", False
    figure, axes = style.chart(title, f"{subject}. On the diagonal, the prediction was right.")
    predicted, actual = [point.predicted for point in residuals.points], [point.actual for point in residuals.points]
    if are_groups:
        spreads = [point.spread for point in residuals.points]
        axes.errorbar(predicted, actual, spreads, fmt="none", ecolor=style.tint(BLUE, 0.6), zorder=1)
    axes.scatter(predicted, actual, s=16, color=BLUE, alpha=1 if are_groups else 0.45, linewidths=0)
    axes.plot(ends := [min(predicted, default=0), max(predicted, default=0)], ends, **REFERENCE_LINE)
    axes.set(xlabel="Predicted", ylabel="Actual")
    return to_picture(figure, title)


def draw_residuals(target: str, residuals: Residuals) -> Picture:
    title, bins = f"Errors in {target}", residuals.histogram
    note = "On held-out rows, without the most extreme 0.5% at each end. Right of the line, it predicted too little."
    figure, axes = style.chart(title, note)
    lows, widths = [interval.low for interval in bins], [interval.high - interval.low for interval in bins]
    counts = [interval.rows for interval in bins]
    axes.bar(lows, counts, widths, align="edge", color=style.tint(BLUE, 0.6), edgecolor=WHITE, linewidth=0.5)
    axes.axvline(0, color=INK, linewidth=1.5)
    axes.set(xlabel="Actual minus predicted", ylabel="Rows")
    return to_picture(figure, title)


def draw_pruning(steps: Sequence[PruningStep]) -> Picture:
    title = "How the tree's size was chosen"
    figure, axes = style.chart(title, "Error as a share of a single leaf's. Lower is better.")
    leaves = [step.leaves for step in steps]
    dots = "o" if len(steps) <= 30 else ""
    axes.plot(leaves, [step.error for step in steps], "--", color=NEUTRAL, marker=dots, ms=4, label="Training rows")
    if steps[0].held_out_error is not None:
        errors = np.array([step.held_out_error for step in steps], np.float64)
        margins = np.array([step.standard_error or 0 for step in steps])
        axes.fill_between(leaves, errors - margins, errors + margins, color=BLUE, alpha=0.15, linewidth=0)
        axes.plot(leaves, errors, color=BLUE, marker=dots, ms=4, label="Held out, ± 1 s.e.")
    for step in steps:
        if step.chosen:
            error = step.error if step.held_out_error is None else step.held_out_error
            noun = "leaf" if step.leaves == 1 else "leaves"
            _mark_choice(axes, step.leaves, error, f"Chosen: {step.leaves:,} {noun}")
    _size_axis(axes, leaves)
    axes.set(xlabel="Leaves", ylabel="Relative error")
    style.legend_below(figure)
    return to_picture(figure, title)


def draw_skill(table: SkillBySize) -> Picture:
    title, points = "The price of readability", sorted(table.points, key=lambda point: point.terms)
    note = "Held-out skill against the terms to be read. 0 is no better than a constant; 1 is perfect."
    figure, axes = style.chart(title, note)
    terms, skills = [point.terms for point in points], [point.skill for point in points]
    axes.plot(terms, skills, color=BLUE, marker="o", ms=4, label="Readable models")
    for name, level in (("Boosted trees", table.boosting), ("A forest", table.forest)):
        if level is not None:
            axes.axhline(
                level, color=INK, linewidth=1, linestyle="--", label=f"{name}: {style.number(round(level, 2))}"
            )
    if points:
        skill = np.interp(table.chosen_terms, terms, skills)
        _mark_choice(axes, table.chosen_terms, float(skill), f"Chosen: {table.chosen_terms:,} terms")
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    axes.set(xlabel="Terms", ylabel="Skill")
    style.legend_below(figure)
    return to_picture(figure, title)


def _mark_choice(axes: Axes, size: float, height: float, label: str) -> None:
    axes.plot(size, height, "D", color=ORANGE, markeredgecolor=INK, ms=8, zorder=4, label=label)


def _size_axis(axes: Axes, sizes: Sequence[int]) -> None:
    if max(sizes) > 50 and min(sizes) > 0:
        formatter = axes.xaxis.get_major_formatter()
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(
            LogLocator(subs=(1, 2, 5) if max(sizes) < 2000 and style.narrowed(1) > 0.8 else (1,))
        )
        axes.xaxis.set_minor_locator(NullLocator())
        axes.xaxis.set_major_formatter(formatter)
    else:
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))


def draw_importance(model: Model) -> Picture:
    ranked = importance(model)
    bars = [(entry.feature, entry.importance, BLUE) for entry in ranked]
    if len(bars) > _MAX_BARS:
        rest = ranked[_MAX_BARS - 1 :]
        bars[_MAX_BARS - 1 :] = [(f"{len(rest):,} others", sum(entry.importance for entry in rest), NEUTRAL)]
    canvas, title, width, top = Canvas(), "What the model relies on", style.chart_width(), 24
    canvas.text(14, 22, title, INK, style.SIZE + 2, bold=True)
    note = "Each feature's share of the error that the model removed in training."
    for line in style.wrap(note, width - 28, 3, SMALL):
        canvas.text(14, top := top + LINE_HEIGHT, line, MUTED, SMALL)
    name_width = min(style.narrowed(220), max(style.width_of(name) for name, _, _ in bars))
    left, longest = 24 + name_width, max(share for _, share, _ in bars) or 1
    for name, share, colour in bars:
        lines, length = style.wrap(name, name_width, 3), (width - left - 64) * max(share, 0) / longest
        further = LINE_HEIGHT * max(len(lines) - 1, 0)
        y, top = top + 29 + further / 2, top + _BAR_STEP + further
        with canvas.group(name):
            for row, line in enumerate(lines):
                canvas.text(left - 10, y - further / 2 + LINE_HEIGHT * row, line, align="right")
            canvas.box(left, y - 8, max(length, 1), 16, colour)
            canvas.text(left + length + 7, y, wording.percent(share), MUTED, SMALL)
    return canvas.picture(width, top + 25, title)


def draw_reliability(reliability: Reliability) -> Picture:
    title = "The reliability square"
    note = "The top right is perfect. A reliable model has a tight cloud, above the line of the constant answer."
    grid = (1, 2) if style.narrowed(1) > 0.8 else (2, 1)
    figure = style.titled_figure(title, note + " The circle holds 95% of the refits.", 320 * grid[0])
    cloud = np.array([(point.likeness, point.index) for point in reliability.refits])
    original = reliability.original.likeness, reliability.original.index
    extent = np.vstack([cloud, np.add(original, reliability.radius), np.subtract(original, reliability.radius)])
    side = min(1.04, max(0.02, 1.2 * np.ptp(extent, axis=0).max()))
    left, bottom = np.clip((extent.min(axis=0) + extent.max(axis=0) - side) / 2, -0.02, 1 + 0.04 * side - side)
    whole, zoomed = (style.with_plain_numbers(figure.add_subplot(*grid, place)) for place in (1, 2))
    for axes, size in ((whole, 3), (zoomed, 5)):
        axes.plot(*cloud.T, "o", color=BLUE, alpha=0.5, ms=size, mew=0, label=f"{len(cloud):,} refits")
        axes.plot(*original, "D", color=ORANGE, markeredgecolor=INK, ms=size + 3, label="This model")
        constant = reliability.constant.likeness, reliability.constant.index
        axes.plot(*constant, "s", color=WHITE, markeredgecolor=INK, ms=7, zorder=3, label="One constant answer")
        axes.axhline(reliability.constant.index, **REFERENCE_LINE)
        axes.locator_params(nbins=4)
        axes.set(aspect="equal", xlabel="Likeness: gives each class\nas often as it occurs")
    whole.add_patch(Rectangle((left, bottom), side, side, fill=False, edgecolor=MUTED, linewidth=0.8))
    whole.set(xlim=(-0.02, 1.04), ylim=(-0.02, 1.04), ylabel="Index: avoids costly mistakes")
    zoomed.add_patch(Circle(original, reliability.radius, facecolor=style.tint(BLUE, 0.1), edgecolor="none", zorder=0))
    zoomed.set(xlim=(left, left + side), ylim=(bottom, bottom + side))
    for axes, heading in ((whole, "The whole square"), (zoomed, "Close up")):
        axes.set_title(heading, size=11, color=MUTED)
    style.legend_below(figure, handles=whole.lines[:3])
    return to_picture(figure, title)
