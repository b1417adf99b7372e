"""Fitting text to a width. All that users wrote passes through `shorten` or `wrap` before it is drawn."""

import re
import unicodedata
from contextlib import suppress
from functools import cache

from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font
from matplotlib.ft2font import FT2Font

FAMILY = "DejaVu Sans"
SIZE = 12
_NOT_IN_XML = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    return _NOT_IN_XML.sub(lambda found: " " if found[0].isspace() else "\ufffd", text)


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
    """In ems."""
    font = _font(bold)
    if unicodedata.east_asian_width(character) in "WF" or not font.get_char_index(ord(character)):
        return 1.1
    font.set_size(100, 72)
    return font.load_char(ord(character)).linearHoriAdvance / 65536 / 100


def width_of(text: str, size: float = SIZE, bold: bool = False) -> float:
    return size * sum(_advance(character, bold) for character in printable(text))


def _fitting(text: str, width: float, size: float, bold: bool) -> int:
    """How many characters fit."""
    for count, character in enumerate(text):
        width -= size * _advance(character, bold)
        if width < -1e-6:
            return count
    return len(text)


def shorten(text: str, width: float, size: float = SIZE, bold: bool = False) -> str:
    """Cut out of the middle, since long names tend to differ at their ends."""
    text = printable(text)
    if _fitting(text, width, size, bold) == len(text):
        return text
    room = width - size
    head, tail = _fitting(text, 0.6 * room, size, bold), _fitting(text[::-1], 0.4 * room, size, bold)
    return f"{text[:head].rstrip()}…{text[len(text) - tail :].lstrip()}"


def wrap(text: str, width: float, most_lines: int, size: float = SIZE, bold: bool = False) -> list[str]:
    text, lines = printable(text).strip(), list[str]()
    while len(lines) < most_lines - 1 and (count := max(1, _fitting(text, width, size, bold))) < len(text):
        cut = max(text.rfind(" ", 0, count + 1), *(text.rfind(mark, 0, count) + 1 for mark in "_/"))
        cut = cut if cut > count // 3 else count
        lines.append(text[:cut].rstrip())
        text = text[cut:].lstrip()
    return [*lines, shorten(text, width, size, bold)] if text else lines


def number(value: float, digits: int = 4) -> str:
    """Rounded, with thousands separated and a true minus sign."""
    rounded = float(f"{value:.{digits}g}") + 0.0
    plain = 1e-4 <= abs(rounded) < 1e12
    return (f"{rounded:,}".removesuffix(".0") if plain else f"{rounded:g}").replace("-", "−")


def tick_text(value: float, low: float, high: float) -> str:
    """On a scale with these ends. The tick for 0 may have a rounding error."""
    return number(value if abs(value) > 1e-9 * abs(high - low) else 0, 10)
