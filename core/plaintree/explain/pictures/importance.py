"""What each feature does for a model."""

from plaintree.explain import wording
from plaintree.explain.importance import importance
from plaintree.explain.pictures.canvas import Canvas
from plaintree.explain.pictures.style import BLUE, CHART_WIDTH, INK, MUTED, NEUTRAL
from plaintree.explain.pictures.svg import Picture
from plaintree.explain.pictures.text import SIZE, shorten, width_of
from plaintree.model.model import Model

_MOST_BARS = 15
_BAR_STEP = 24


def draw_importance(model: Model) -> Picture:
    ranked = importance(model)
    bars = [(of.feature, of.importance, BLUE) for of in ranked]
    if len(bars) > _MOST_BARS:
        rest = ranked[_MOST_BARS - 1 :]
        bars[_MOST_BARS - 1 :] = [(f"{len(rest):,} others", sum(of.importance for of in rest), NEUTRAL)]
    canvas, title = Canvas(), "What the model relies on"
    canvas.text(14, 22, title, INK, SIZE + 2, bold=True)
    canvas.text(14, 39, "Each feature's share of all that the splits and terms gained in training.", MUTED, SIZE - 1)
    name_width = min(220, max(width_of(name) for name, _, _ in bars))
    left, longest = 24 + name_width, max(share for _, share, _ in bars) or 1
    for position, (name, share, colour) in enumerate(bars):
        y, length = 68 + _BAR_STEP * position, (CHART_WIDTH - left - 64) * max(share, 0) / longest
        with canvas.group(name):
            canvas.text(left - 10, y, shorten(name, name_width), align="right")
            canvas.box(left, y - 8, max(length, 1), 16, colour)
            canvas.text(left + length + 7, y, wording.percent(share), MUTED, SIZE - 1)
    return canvas.picture(CHART_WIDTH, 64 + _BAR_STEP * len(bars), title)
