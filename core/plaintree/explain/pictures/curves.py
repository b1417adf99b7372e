"""How a model did on held-out rows: the curves of its report."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from plaintree.explain.pictures import style
from plaintree.explain.pictures.style import BLUE, YARDSTICK
from plaintree.explain.pictures.svg import Picture, picture_of
from plaintree.explain.pictures.text import SIZE, shorten
from plaintree.model.assessment import Curves, Residuals


class _ClassChart:
    """A line for each class, told apart by dashes as well as colour, on axes of shares."""

    def __init__(self, title: str, note: str, curves: Sequence[Curves], colours: Sequence[str]) -> None:
        self._title = (
            f"{title} for “{curves[0].label}”" if len(curves) == 1 else f"{title}, each class against the rest"
        )
        self._figure, self.axes = style.chart(self._title, note)
        self._curves, self._colours, self._lines = curves, colours, list[Any]()
        for axis in (self.axes.xaxis, self.axes.yaxis):
            axis.set_major_formatter(style.ValueFormatter(style.percent_tick))

    def plot(self, k: int, points: Sequence[tuple[float, float]], **look: Any) -> None:
        xs, ys = np.reshape(points, (-1, 2)).T
        self._lines += self.axes.plot(xs, ys, color=self._colours[k], linestyle=style.DASHES[k], **look)

    def picture(self, across: str, upwards: str, top: float = 1) -> Picture:
        limits = -0.02 * top, 1.02 * top
        self.axes.set(xlabel=across, ylabel=upwards, xlim=limits, ylim=limits)
        if len(self._curves) > 1:
            labels = [shorten(of.label, 84, SIZE - 1) for of in self._curves]
            style.legend_below(self._figure, 4, handles=self._lines, labels=labels)
        return picture_of(self._figure, self._title)


def draw_roc(curves: Sequence[Curves], colours: Sequence[str]) -> Picture:
    chart = _ClassChart("ROC", "On held-out rows. The top left is perfect; the diagonal is guessing.", curves, colours)
    chart.axes.plot([0, 1], [0, 1], **YARDSTICK)
    for k, of in enumerate(curves):
        chart.plot(k, sorted([(0, 0), *((at.false_positive_rate, at.true_positive_rate) for at in of.roc), (1, 1)]))
    return chart.picture("Other rows flagged (false positive rate)", "Cases found (true positive rate)")


def draw_precision_recall(curves: Sequence[Curves], colours: Sequence[str]) -> Picture:
    note = "On held-out rows. The top right is perfect" + ("; the level line is guessing." if len(curves) == 1 else ".")
    chart = _ClassChart("Precision and recall", note, curves, colours)
    if len(curves) == 1:
        chart.axes.axhline(curves[0].rate, **YARDSTICK)
    for k, of in enumerate(curves):
        points = [(at.recall, at.precision) for at in sorted(of.precision_recall, key=lambda at: -at.threshold)]
        # Steps, since a straight line between two thresholds would promise more precision than there is.
        chart.plot(k, [*((0, precision) for _, precision in points[:1]), *points], drawstyle="steps-pre")
    return chart.picture("Cases found (recall)", "Flags that are right (precision)")


def draw_calibration(curves: Sequence[Curves], colours: Sequence[str]) -> Picture:
    note = "On held-out rows. On the diagonal, a probability means what it says."
    chart = _ClassChart("Calibration", note + " Bars are 95% intervals." * (len(curves) == 1), curves, colours)
    chart.axes.plot([0, 1], [0, 1], **YARDSTICK)
    top = 0.01
    for k, of in enumerate(curves):
        points = sorted((at.predicted, at.observed.value) for at in of.calibration)
        chart.plot(k, points, marker=style.MARKERS[k], markersize=5, linewidth=1.5)
        for at in of.calibration:
            top = max(top, at.predicted, at.observed.high or at.observed.value)
            if len(curves) == 1 and at.observed.low is not None and at.observed.high is not None:
                chart.axes.plot([at.predicted] * 2, [at.observed.low, at.observed.high], color=colours[k], lw=1)
    return chart.picture("Predicted probability", "Observed share", min(1, 1.05 * top))


def draw_predictions(target: str, residuals: Residuals) -> Picture:
    title = f"Predicted and actual {target}"
    figure, axes = style.chart(title, "A sample of held-out rows. On the diagonal, the prediction was right.")
    predicted, actual = [at.predicted for at in residuals.points], [at.actual for at in residuals.points]
    axes.scatter(predicted, actual, s=16, color=BLUE, alpha=0.45, linewidths=0)
    axes.plot(ends := [min(predicted, default=0), max(predicted, default=0)], ends, **YARDSTICK)
    return _labelled(figure, axes, title, "Predicted", "Actual")


def draw_residuals(target: str, residuals: Residuals) -> Picture:
    title, bins = f"Errors in {target}", residuals.histogram
    note = "On held-out rows, without the most extreme 0.5% at each end. Right of the line, it predicted too little."
    figure, axes = style.chart(title, note)
    lows, widths = [of.low for of in bins], [of.high - of.low for of in bins]
    axes.bar(
        lows,
        [of.rows for of in bins],
        widths,
        align="edge",
        color=style.tint(BLUE, 0.6),
        edgecolor=style.WHITE,
        linewidth=0.5,
    )
    axes.axvline(0, color=style.INK, linewidth=1.5)
    return _labelled(figure, axes, title, "Actual minus predicted", "Rows")


def _labelled(figure: Figure, axes: Axes, title: str, across: str, upwards: str) -> Picture:
    axes.set(xlabel=across, ylabel=upwards)
    return picture_of(figure, title)
