"""The fonts, colours and chart settings that all pictures share, and fitting text to a width.

Every name or label that a user wrote passes through `shorten` or `wrap` before it is drawn.
"""

import re
import unicodedata
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font
from matplotlib.ft2font import FT2Font
from matplotlib.ticker import Formatter
from matplotlib.typing import ColorType

from plaintree.model.model import Model

FAMILY = "DejaVu Sans"
SIZE, SMALL, TINY = 12, 11, 10
"""Font sizes, in points."""
_NOT_IN_XML = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")

INK, MUTED, BORDER, FAINT, NEUTRAL, WHITE = "#1b2430", "#586373", "#d5dae1", "#f3f5f8", "#b4bcc7", "#ffffff"
BLUE, ORANGE, GRID = "#0072b2", "#d55e00", "#e9ecf0"
# Okabe and Ito's colours, which stay apart with every common kind of colour blindness. Their yellow is
# darkened, so that a thin line of it shows on white.
PALETTE = (BLUE, ORANGE, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#5d6672", "#a3961c")
MARKERS = "o^sDvPX*"
LOW_TO_HIGH = LinearSegmentedColormap.from_list("low to high", [BLUE, "#c9ced6", ORANGE])

REFERENCE_LINE: dict[str, Any] = {"color": MUTED, "linewidth": 1, "linestyle": "--"}
DASHES = ("-", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1.5, 1, 1.5))) * 2

DIMMED = 0.35
"""The opacity of what lies off a highlighted path."""
_CHART_WIDTH, _ANY_WIDTH = 540, 1_000_000
_MARGIN = 14
_SETTINGS: dict[str, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "plaintree",
    "pdf.fonttype": 42,  # TrueType, so that text can be searched and copied
    "text.parse_math": False,
    "font.family": FAMILY,
    "font.size": SIZE,
    "figure.dpi": 72,
    "text.color": INK,
    "axes.labelcolor": MUTED,
    "axes.edgecolor": BORDER,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.labelpad": 7,
    "grid.color": GRID,
    "legend.frameon": False,
    "legend.fontsize": SMALL,
    "lines.linewidth": 2,
    **{f"{axis}tick.{name}": value for axis in "xy" for name, value in {"color": BORDER, "labelcolor": MUTED}.items()},
    **{f"{axis}tick.labelsize": SMALL for axis in "xy"},
}


def printable(text: str) -> str:
    """Replace the characters that XML cannot hold."""
    return _NOT_IN_XML.sub(lambda match: " " if match[0].isspace() else "\ufffd", text)


def _font(bold: bool = False) -> FT2Font:
    return get_font(findfont(FontProperties(family=[FAMILY], weight="bold" if bold else "normal")))


def fonts_for(text: str) -> tuple[list[str], str]:
    """The installed font families that together cover the text, and the characters that none of them has."""
    families, lacking = [FAMILY], {character for character in set(text) if not _font().get_char_index(ord(character))}
    # Matplotlib's Last Resort font has a box for every character.
    installed = [entry for entry in fontManager.ttflist if entry.style == "normal" and "Last Resort" not in entry.name]
    for entry in sorted(installed, key=lambda entry: (entry.weight != 400, "Sans" not in entry.name, entry.name)):
        with suppress(OSError, RuntimeError):  # A font may be broken, or removed since it was listed.
            if covered := {character for character in lacking if get_font(entry.fname).get_char_index(ord(character))}:
                families.append(entry.name)
                lacking -= covered
    return families, "".join(sorted(lacking))


@cache
def _advance(character: str, bold: bool) -> float:
    """The character's width in ems. One that the font lacks is assumed to be as wide as a Chinese one."""
    font = _font(bold)
    if unicodedata.east_asian_width(character) in "WF" or not font.get_char_index(ord(character)):
        return 1.1
    font.set_size(100, 72)
    return font.load_char(ord(character)).linearHoriAdvance / 65536 / 100


def width_of(text: str, size: float = SIZE, bold: bool = False) -> float:
    return size * sum(_advance(character, bold) for character in printable(text))


def _n_fitting(text: str, width: float, size: float, bold: bool) -> int:
    """How many leading characters fit within `width`."""
    for count, character in enumerate(text):
        width -= size * _advance(character, bold)
        if width < -1e-6:
            return count
    return len(text)


def shorten(text: str, width: float, size: float = SIZE, bold: bool = False) -> str:
    """Fit to `width` with an ellipsis in the middle, since long names tend to differ at their ends."""
    text = printable(text)
    if _n_fitting(text, width, size, bold) == len(text):
        return text
    available = width - size
    head, tail = _n_fitting(text, 0.6 * available, size, bold), _n_fitting(text[::-1], 0.4 * available, size, bold)
    return f"{text[:head].rstrip()}…{text[len(text) - tail :].lstrip()}"


def wrap(text: str, width: float, max_lines: int, size: float = SIZE, bold: bool = False) -> list[str]:
    text, lines = printable(text).strip(), list[str]()
    while len(lines) < max_lines - 1 and (count := max(1, _n_fitting(text, width, size, bold))) < len(text):
        space = text.rfind(" ", 0, count + 1)
        cut = space if space > count // 2 else max(space, *(text.rfind(mark, 0, count) + 1 for mark in "_/"))
        cut = cut if cut > count // 3 else count
        lines.append(text[:cut].rstrip())
        text = text[cut:].lstrip()
    return [*lines, shorten(text, width, size, bold)] if text else lines


def number(value: float, digits: int = 4) -> str:
    """Rounded, with thousands separated and a true minus sign."""
    rounded = float(f"{value:.{digits}g}") + 0.0
    plain = 1e-4 <= abs(rounded) < 1e12
    return (f"{rounded:,}".removesuffix(".0") if plain else f"{rounded:g}").replace("-", "−")


def with_signs(condition: str) -> str:
    return condition.replace(" <= ", " ≤ ").replace(" >= ", " ≥ ")


def tick_text(value: float, low: float, high: float) -> str:
    """The label of a tick on an axis from `low` to `high`. A tick within rounding error of 0 is labelled 0."""
    return number(value if abs(value) > 1e-9 * abs(high - low) else 0, 10)


@contextmanager
def shared_style(width: int | None = None) -> Iterator[None]:
    """What is drawn inside the block is at most `width` points wide."""
    size = {"figure.figsize": ((width or _ANY_WIDTH) / 72, 1)}
    with matplotlib.style.context(["default", _SETTINGS, size]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # An SVG is drawn with the viewer's fonts.
        yield


def most_width() -> float:
    return float(round(matplotlib.rcParams["figure.figsize"][0] * 72))


def chart_width() -> float:
    return min(most_width(), _CHART_WIDTH)


def narrowed(size: float) -> float:
    """What is left, in a narrower chart, of a length or a count that suits the full width."""
    return size * chart_width() / _CHART_WIDTH


def tint(colour: ColorType, strength: float) -> str:
    """Blend with white: `strength` 1 gives the colour, and 0 gives white."""
    return to_hex(tuple(1 - strength * (1 - np.array(to_rgb(colour)))))


def series_colour(index: int) -> str:
    cycle, position = divmod(index, len(PALETTE))
    return tint(PALETTE[position], (1, 0.5, 0.75)[cycle % 3])


def class_colours(model: Model) -> list[str]:
    """The positive one of two classes is orange in every picture."""
    count = len(model.schema.target.classes[0])
    return [ORANGE, BLUE] if model.positive == 0 else [series_colour(k) for k in range(count)]


def text_colour_on(colour: str) -> str:
    return WHITE if np.dot(np.array(to_rgb(colour)) ** 2.2, [0.2126, 0.7152, 0.0722]) < 0.27 else INK


def chart(title: str, note: str, height: float = 340) -> tuple[Figure, Axes]:
    figure = titled_figure(title, note, height)
    return figure, with_plain_numbers(figure.add_subplot())


def titled_figure(title: str, note: str, height: float) -> Figure:
    """A figure with a title and a note on how to read it, and `height` points below them for the axes."""
    width = chart_width()
    lines = [(line, SIZE + 2, INK, "bold") for line in wrap(title, width - 2 * _MARGIN, 3, SIZE + 2, bold=True)]
    lines += [(line, SMALL, MUTED, "normal") for line in wrap(note, width - 2 * _MARGIN, 8, SMALL)]
    baselines = _MARGIN - 6 + np.cumsum([size + 5 for _, size, _, _ in lines])
    total = height + baselines[-1] + 4
    figure = Figure(figsize=(width / 72, total / 72))
    figure.set_layout_engine("constrained", rect=(0, 0, 1, height / total), w_pad=_MARGIN / 72, h_pad=10 / 72)
    for (line, size, colour, weight), y in zip(lines, baselines, strict=True):
        position = _MARGIN / width, 1 - y / total
        figure.text(*position, line, size=size, color=colour, weight=weight, in_layout=False)
    return figure


def with_plain_numbers(axes: Axes) -> Axes:
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PlainFormatter())
    return axes


class PlainFormatter(Formatter):
    def __call__(self, x: float, pos: int | None = None) -> str:
        assert self.axis
        return tick_text(x, *self.axis.get_view_interval())


class ValueFormatter(Formatter):
    """Unlike a `FuncFormatter` with a lambda, it lets a picture be pickled."""

    def __init__(self, text: Callable[[float], str]) -> None:
        self._text = text

    def __call__(self, x: float, pos: int | None = None) -> str:
        return self._text(x)


def percent_tick(share: float) -> str:
    return f"{number(round(100 * share, 10), 10)}%"


def legend_below(figure: Figure, columns: int = 3, **entries: Any) -> None:
    columns = max(1, int(narrowed(columns)))
    figure.legend(loc="outside lower center", ncols=columns, handletextpad=0.5, columnspacing=1.4, **entries)
