"""The reliability square: a classifier, the cloud of its refits, and the best constant answer."""

import numpy as np
from matplotlib.patches import Circle, Rectangle

from plaintree.assess.reliability import Reliability
from plaintree.explain.pictures import style
from plaintree.explain.pictures.style import BLUE, INK, MUTED, ORANGE, WHITE
from plaintree.explain.pictures.svg import Picture, picture_of


def draw_reliability(found: Reliability) -> Picture:
    title = "The reliability square"
    note = "The top right is perfect. A reliable model has a tight cloud, above the line of the constant answer."
    figure = style.titled_figure(title, note + " The circle holds 95% of the refits.", 320)
    cloud = np.array([(point.likeness, point.index) for point in found.refits])
    original = found.original.likeness, found.original.index
    extent = np.vstack([cloud, np.add(original, found.radius), np.subtract(original, found.radius)])
    side = min(1.04, max(0.02, 1.2 * np.ptp(extent, axis=0).max()))
    left, bottom = np.clip((extent.min(axis=0) + extent.max(axis=0) - side) / 2, -0.02, 1 + 0.04 * side - side)
    whole, close = (style.with_plain_numbers(figure.add_subplot(1, 2, place)) for place in (1, 2))
    for axes, size in ((whole, 3), (close, 5)):
        axes.plot(*cloud.T, "o", color=BLUE, alpha=0.5, ms=size, mew=0, label=f"{len(cloud):,} refits")
        axes.plot(*original, "D", color=ORANGE, markeredgecolor=INK, ms=size + 3, label="This model")
        constant = found.constant.likeness, found.constant.index
        axes.plot(*constant, "s", color=WHITE, markeredgecolor=INK, ms=7, zorder=3, label="One constant answer")
        axes.axhline(found.constant.index, **style.YARDSTICK)
        axes.locator_params(nbins=4)
        axes.set(aspect="equal", xlabel="Likeness of class shares")
    whole.add_patch(Rectangle((left, bottom), side, side, fill=False, edgecolor=MUTED, linewidth=0.8))
    whole.set(xlim=(-0.02, 1.04), ylim=(-0.02, 1.04), ylabel="Index (1 − relative cost)")
    close.add_patch(Circle(original, found.radius, facecolor=style.tint(BLUE, 0.1), edgecolor="none", zorder=0))
    close.set(xlim=(left, left + side), ylim=(bottom, bottom + side))
    for axes, heading in ((whole, "The whole square"), (close, "Close up")):
        axes.set_title(heading, size=11, color=MUTED)
    style.legend_below(figure, handles=whole.lines[:3])
    return picture_of(figure, title)
