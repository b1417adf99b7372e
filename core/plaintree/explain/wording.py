"""Format numbers, labels and linear terms as text."""

import json
import math
import re
from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import lru_cache

import numpy as np
import orjson

from plaintree.model.layout import OPERATORS
from plaintree.model.node import Term
from plaintree.table.schema import SECONDS_IN, Feature, History, day_text, label_text

_READS_AS_GRAMMAR = re.compile(r'[,{}()\[\]"\x00-\x1f]|\b(and|or|then)\b|^(missing|known|not .*|one of.*|none of.*|)$')
_NUMBERING = {"date": "days since 1970", "ordinal": "position", "category": "position"}
_PLAIN_FROM, _PLAIN_BELOW = 1e-4, 1e16
"""Between these neither `repr` nor orjson writes an exponent, and orjson gives the same text several times as fast."""
_STEP = 0.0005
"""All the changes within one such step have the same sign, and round to the same tenth of a per cent."""


def exact(number: float) -> str:
    """The shortest text that reads back as the same number."""
    number = float(number) + 0.0
    text = orjson.dumps(number).decode() if _PLAIN_FROM <= abs(number) < _PLAIN_BELOW else repr(number)
    return text.removesuffix(".0")


def exact_each(numbers: list[float]) -> list[str]:
    """As `exact` for each number, but faster, since one call of orjson writes nearly all."""
    texts = (orjson.dumps(numbers).decode()[1:-1] + ",").replace(".0,", ",").split(",")
    return [
        text if _PLAIN_FROM <= abs(number) < _PLAIN_BELOW else exact(number)
        for number, text in zip(numbers, texts, strict=False)
    ]


def signed_amounts(changes: list[float]) -> list[str]:
    """To three significant digits."""
    return [f"{float(text):+g}" if "e" in (text := f"{change:+.3g}") else text for change in changes]


def signed_percents(changes: list[float]) -> list[str]:
    """Rounded to a tenth of a per cent. There are few such texts, so they are cached."""
    return [_percent_of_step(change // _STEP) if abs(change) >= _STEP else _small_percent(change) for change in changes]


def _small_percent(change: float) -> str:
    """To one significant digit, since a rare class's probability changes by very little."""
    return f"{100 * change:+.1g}%" if abs(change) >= 1e-6 else "under 0.0001%"


@lru_cache(4096)
def _percent_of_step(step: float) -> str:
    return f"{(step + 0.5) * _STEP:+.1%}"


def approximate(number: float, scale: float) -> str:
    """Rounded to about a thousandth of `scale`."""
    if not scale:
        return f"{number:.6g}"
    return exact(round(number, 3 - math.floor(math.log10(abs(scale)))))


def computed(number: float) -> str:
    """A value that was worked out, such as a ratio: whole, or to four significant digits."""
    return exact(round(number, 0) if abs(number) >= 1000 else float(f"{number:.4g}"))


def with_unit(number: str, unit: str | None) -> str:
    """Such as `1 hour`, `2.5 hours` or `12%`."""
    if unit in SECONDS_IN and number in ("1", "-1"):
        unit = unit.removesuffix("s")
    return number + ("" if unit is None else unit if unit == "%" else f" {unit}")


def signed(number: float) -> str:
    return f"{number:+,}".removesuffix(".0") if number else "0"


def percent(share: float) -> str:
    """Never rounded to 0% or 100%, which would claim a certainty."""
    decimals = 1
    while 0 < share < 1 and decimals < 4 and round(100 * share, decimals) in (0, 100):
        decimals += 1
    text = exact(round(100 * share, decimals))
    return {"0": "under 0.0001%", "100": "over 99.9999%"}.get(text, f"{text}%") if 0 < share < 1 else f"{text}%"


def rough_percent(share: float) -> str:
    """In whole per cents, except near the ends."""
    return f"{share:.0%}" if 0.015 <= share <= 0.985 else percent(share)


def so_many_in(share: float) -> str:
    """Such as `9 in 10` or `1 in 4`."""
    ratio = Fraction(share).limit_denominator(100)
    if abs(ratio - share) > 1e-12:
        return f"{100 * share:.10g} in 100"
    parts = next(parts for parts in (2, 4, 10, 20, 100, ratio.denominator) if parts % ratio.denominator == 0)
    return f"{round(share * parts)} in {parts}"


def count(rows: float) -> int | float:
    return int(rows) if float(rows).is_integer() and abs(rows) < 2**53 else float(rows)


def rows_text(rows: float) -> str:
    shown = count(round(rows, 1))
    return f"{shown:,} row{'' if shown == 1 else 's'}"


def quoted(label: str) -> str:
    """In quotes only where the label could be taken for part of the sentence."""
    return json.dumps(label, ensure_ascii=False) if _READS_AS_GRAMMAR.search(label) else label


def value_text(feature: Feature, value: float) -> str:
    if feature.kind == "date":
        return day_text(value)
    if feature.float32 and abs(value) < 1e38:
        return exact(float(str(np.float32(value))))
    return quoted(feature.levels[math.floor(value)]) if feature.levels else exact(value)


def label_set(feature: Feature, codes: Iterable[int]) -> str:
    """Such as `is one of {a, b}`, or `is none of {c, d}` where the complement is shorter."""
    chosen = sorted(codes)
    others = sorted(set(range(len(feature.levels))).difference(chosen))
    if not others:
        return "is known"
    negated = len(chosen) > 2 and len(others) < len(chosen)
    if feature.holds_codes:  # The last label stands for every ordinary value.
        negated = len(feature.codes) in chosen
    labels = [quoted(feature.levels[code]) for code in (others if negated else chosen)]
    if len(labels) == 1:
        return f"is {'not ' if negated else ''}{labels[0]}"
    return f"is {'none' if negated else 'one'} of {{{', '.join(labels)}}}"


def is_missing_indicator(term: Term) -> bool:
    return not term.labels and term.low == term.high == 0 and term.missing == 1


def term_subject(features: Sequence[Feature], term: Term) -> str:
    """What a coefficient multiplies. Square brackets hold a statement that counts 1 if true and else 0."""
    feature = features[term.feature]
    name, value = plain_name(feature), _as_number(feature)
    if term.operator:
        name = value = f"({value} {OPERATORS[term.operator]} {_as_number(features[term.second])})"
    if term.labels:
        return f"[{name} {label_set(feature, term.labels)}]"
    return f"[{name} is missing]" if is_missing_indicator(term) else value


def _as_number(feature: Feature) -> str:
    return feature.name if feature.kind in ("number", "whole") else f"{_NUMBERING[feature.kind]}({feature.name})"


def plain_name(feature: Feature) -> str:
    """A reader knows a number's special codes by the number's own name."""
    return feature.column if feature.holds_codes else feature.name


def zone_note(feature: Feature) -> str:
    return " (UTC)" if feature.in_utc else ""


def positions_note(feature: Feature) -> str:
    places = ", ".join(f"{place} for {quoted(label)}" for place, label in enumerate(feature.levels))
    return f"position({feature.name}) is {places}."


def term_conditions(term: Term) -> list[str]:
    """Remarks on a term: the range that its value is clipped to, and what a missing value counts as."""
    if is_missing_indicator(term):
        return []
    ends = {"least": term.low, "most": term.high}
    bounds = [f"at {side} {exact(end)}" for side, end in ends.items() if math.isfinite(end)]
    clauses = [f"counted as {' and '.join(bounds)}"] if bounds and not term.labels else []
    return clauses + ([] if math.isnan(term.missing) else [f"{exact(term.missing)} if missing"])


def sum_text(products: Sequence[tuple[float, str]]) -> str:
    """Such as `cement + 1.8 × slag`. An empty subject makes a constant."""
    text = ""
    for coefficient, subject in products:
        size = exact(abs(coefficient))
        product = size if not subject else subject if size == "1" else f"{size} × {subject}"
        text += (" - " if text else "-") + product if coefficient < 0 else (" + " if text else "") + product
    return text or "0"


def history_text(name: str, history: History) -> str:
    """A history column's definition."""
    of, take, delay, window = history.of, history.take, history.known_after, history.window
    time, rows = history.time.name, "all rows" if history.by is None else f"the same {history.by}'s rows"
    if of and of.between:
        age = f"{'' if window is None else f'up to {_span(window)} '}before this row's {time}"
        age += f", each taken to end no sooner than {_span(delay)} after its {time}" if delay else ""
    elif window is None:
        age = f"over {_span(delay)} earlier" if delay else "earlier"
    else:
        age = f"from {_span(delay)} to {_span(delay + window)} earlier" if delay else f"up to {_span(window)} earlier"
    rows += f" whose {of.between.end.name if of and of.between else time} is {age}"
    value = "" if of is None else f"{of.name}, in {of.between.unit}," if of.between else of.name
    if history.equals is None:
        where = f", where {of.name} is known" if of and not of.between else ""
        summaries = {
            "sum": f"the sum of {value} over {rows}",
            "mean": f"the average {value} of {rows}",
            "max": f"the highest {value} of {rows}",
            "last": f"the {value} of the last of {rows}",
        }
    else:
        holds = f"{value} is {label_text(history.equals)}"
        where = f", where {holds}"
        summaries = {
            "mean": f"the share (0 to 1) where {holds}, among {rows}",
            "max": f"1 if {holds} in any of {rows}, and else 0",
            "last": f"1 if {holds} in the last of {rows}, and else 0",
        }
    summaries["days_since"] = f"the days since the last of {rows}{where}"
    summary = summaries.get(take, f"the number of {rows}{where}")
    return f"{name} is {summary}{' (missing if there are none)' * (take not in ('count', 'sum'))}."


def _span(days: float) -> str:
    """In the largest unit that makes it whole."""
    for unit, seconds in reversed(SECONDS_IN.items()):
        if (amount := round(days * SECONDS_IN["days"] / seconds, 6)).is_integer() and 0 < amount < 100:
            return f"{amount:g} {unit.removesuffix('s' * (amount == 1))}"
    return f"{days:g} days"
