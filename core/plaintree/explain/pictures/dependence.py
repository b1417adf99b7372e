"""Partial dependence: the model's mean answer as one feature is varied."""

from collections.abc import Mapping, Sequence
from datetime import date

import numpy as np
from matplotlib.axes import Axes

from plaintree.explain import wording
from plaintree.explain.dependence import Dependence, DependencePoint
from plaintree.explain.pictures import style
from plaintree.explain.pictures.scales import MOST_LABELS, Scale
from plaintree.explain.pictures.svg import Picture, picture_of
from plaintree.explain.pictures.text import SIZE, shorten
from plaintree.table.features import Feature


def draw_dependence(feature: Feature, dependence: Dependence, colours: Mapping[int, str], are_chances: bool) -> Picture:
    """`colours` names the outputs to draw."""
    names = [dependence.outputs[k] for k in colours]
    subject = (
        names[0] if not are_chances else f"the chance of “{names[0]}”" if len(names) == 1 else "each class's chance"
    )
    title = f"How {shorten(subject, 230)} follows {shorten(feature.name, 380)}"
    note = f"The mean answer for {wording.rows_text(dependence.rows)}, if all had this value and kept their other ones."
    if feature.levels:
        figure, axes = style.chart(title, note, 130 + 24 * min(len(dependence.points), MOST_LABELS + 1))
        _draw_labels(axes, dependence.points, colours)
    else:
        figure, axes = style.chart(title, note + " The ticks below show where the rows lie.")
        _draw_curves(axes, feature, dependence.points, colours)
    answers = axes.xaxis if feature.levels else axes.yaxis
    answers.set_label_text("Mean probability" if are_chances else f"Mean {shorten(names[0], 220)}")
    if are_chances:
        answers.set_major_formatter(style.ValueFormatter(style.percent_tick))
    if len(colours) > 1:
        labels = [shorten(name, 84, SIZE - 1) for name in names]
        style.legend_below(figure, 4, handles=axes.lines[: len(colours)], labels=labels)
    return picture_of(figure, title)


def _draw_labels(axes: Axes, points: Sequence[DependencePoint], colours: Mapping[int, str]) -> None:
    shown = [point for position, point in enumerate(points) if position < MOST_LABELS or point.value is None]
    for marker, (k, colour) in zip(style.MARKERS, colours.items(), strict=False):
        axes.plot([point.means[k] for point in shown], range(len(shown)), marker, color=colour, markersize=8)
    labels = ["(missing)" if point.value is None else shorten(str(point.value), 150, SIZE - 1) for point in shown]
    axes.set_yticks(range(len(shown)), labels)
    axes.set_ylim(len(shown) - 0.5, -0.5)
    axes.locator_params(axis="x", nbins=5)


def _draw_curves(axes: Axes, feature: Feature, points: Sequence[DependencePoint], colours: Mapping[int, str]) -> None:
    known = [point for point in points if point.value is not None]
    values = np.array([_as_number(point.value) for point in known])
    for dashes, (k, colour) in zip(style.DASHES, colours.items(), strict=False):
        dots = "o" if len(known) < 12 else ""
        axes.plot(values, [point.means[k] for point in known], color=colour, linestyle=dashes, marker=dots, ms=4)
    axes.plot(values, np.full(len(values), 0.015), "|", color=style.MUTED, transform=axes.get_xaxis_transform())
    axes.margins(y=0.1)
    if len(known) < len(points) and len(colours) == 1:
        axes.axhline(points[-1].means[next(iter(colours))], label="If it is missing", **style.YARDSTICK)
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
    Scale(feature, values).dress(axes.xaxis)


def _as_number(value: float | str | None) -> float | None:
    return (date.fromisoformat(value) - date(1970, 1, 1)).days if isinstance(value, str) else value
