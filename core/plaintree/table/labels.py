"""Parsing of category labels and yes/no values, and merging of a label's variant spellings."""

import math
import re
from collections import Counter
from collections.abc import Sequence

from plaintree.table.cells import (
    EXACT_WHOLE,
    Cell,
    CellError,
    cell_text,
    check_text,
    normalize,
    normalize_case,
    quoted,
    to_builtin,
)
from plaintree.table.numbers import NumberReader, is_missing
from plaintree.table.schema import OTHER, Label

FLAG_WORDS = (("false", "true"), ("no", "yes"), ("n", "y"), ("f", "t"), ("0", "1"), ("off", "on"))
_FLAGS = {word: float(position) for pair in FLAG_WORDS for position, word in enumerate(pair)}
_WHOLE_WITH_POINT = re.compile(r"(-?(?:0|[1-9]\d*))[.,]0{1,2}")
_DOTTED_CODE = re.compile(r"\d+\.0*[1-9]\d*")


class UnseenLabelError(CellError):
    """A label is readable, but not among the known ones."""


def label_of(cell: Cell) -> str:
    """A cell as a label, which is empty for a missing value."""
    cell = to_builtin(cell)
    if isinstance(cell, list | dict | tuple) or (isinstance(cell, float) and not math.isfinite(cell)):
        raise CellError(f"Expected a label, not {quoted(cell)}")
    if isinstance(cell, float) and abs(cell) >= EXACT_WHOLE:
        raise CellError(f"The label {quoted(cell)} is a number too long to keep its digits; send it as text")
    check_text(text := cell_text(cell))
    return normalize(text)


def label_key(label: str) -> str:
    """The key by which spellings of a label are matched. `1.0` is `1`, but `01` is not."""
    key = normalize_case(label)
    return match[1] if key[-1:] == "0" and (match := _WHOLE_WITH_POINT.fullmatch(key)) else key


def is_flag(label: str) -> bool:
    return label_key(label) in _FLAGS


def read_flag(cell: Cell) -> float:
    key = label_key(label_of(cell))
    if key in _FLAGS:
        return _FLAGS[key]
    if is_missing(key):
        return math.nan
    raise CellError(f"Expected true or false, not {quoted(cell)}")


def opposite_flag(label: Label) -> Label:
    """The other value of a flag, spelt in the same way."""
    if not isinstance(label, str):
        return type(label)(not label)
    key = label_key(label)
    other = next(pair[1 - pair.index(key)] for pair in FLAG_WORDS if key in pair)
    return other.upper() if label.isupper() else other.title() if label.istitle() else other


class LabelReader:
    def __init__(self, levels: Sequence[str]) -> None:
        self.positions = {level: float(position) for position, level in enumerate(levels)}
        self._by_key: dict[str, float | None] = {}
        for level, position in self.positions.items():
            key = label_key(level)
            self._by_key[key] = None if key in self._by_key else position
        # A spreadsheet or a JSON number drops the zeros that pad codes to one length.
        lengths = {len(level) for level in levels if level.isdecimal()}
        self._width = lengths.pop() if len(lengths) == 1 else 0
        self._is_padded = any(level[0] == "0" and level[1:].isdecimal() for level in levels if level)

    def read(self, cell: Cell) -> float:
        if type(cell) is str and cell in self.positions:
            return self.positions[cell]
        label = label_of(cell)
        if not label:
            return math.nan
        if label in self.positions:
            return self.positions[label]
        position = self._by_key.get(key := label_key(label))
        if position is None and key.isdecimal():
            position = self.positions.get(key.zfill(self._width) if self._is_padded else key.lstrip("0"))
        if position is None:
            if is_missing(label):
                return math.nan
            raise UnseenLabelError(f"{quoted(label)} is not a known label")
        return position


class NumberedLabelReader(LabelReader):
    """For labels that an imported model knows only by their numbers. It lists those that its splits name."""

    _numbers = NumberReader(booleans=True)

    def read(self, cell: Cell) -> float:
        if type(cell) is str and cell in self.positions:
            return self.positions[cell]
        if math.isnan(number := self._numbers.read(cell)):
            return number
        if not number.is_integer():
            raise CellError(f"Expected a label's whole number, not {quoted(cell)}")
        return self.positions.get(str(int(number)), self.positions[OTHER])


def _are_variants(spellings: list[str], counts: Counter[str]) -> bool:
    """Whether spellings, commonest first, are variants of one label (`Yes`, `YES`), not codes (`mW`, `MW`)."""
    main, key = spellings[0], label_key(spellings[0])
    if len({spelling.casefold() for spelling in spellings}) == len(spellings) or key in ("no", "ok"):
        return True
    n_variants = sum(counts[spelling] for spelling in spellings[1:])
    if n_variants <= counts[main] / 50 or (n_variants == 1 and counts[main] >= 4):
        return True
    usual_case = all(s.islower() or s.isupper() or s.istitle() or s == s.capitalize() for s in spellings[1:])
    is_word = re.search(r"[^\W\d_]{3}", key) is not None and len(set(key)) > 2
    return usual_case and is_word


def spelling_variants(counts: Counter[str]) -> dict[str, str]:
    """Map each label that is clearly another spelling of a commoner one to that one."""
    by_key: dict[str, list[str]] = {}
    # Among codes such as `250.01`, `250.0` and `250.00` are two.
    key = normalize_case if any(map(_DOTTED_CODE.fullmatch, counts)) else label_key
    for label in counts:
        by_key.setdefault(key(label), []).append(label)
    groups = [sorted(group, key=lambda s: (-counts[s], len(s), s)) for group in by_key.values() if len(group) > 1]
    return {other: group[0] for group in groups if _are_variants(group, counts) for other in group[1:]}
