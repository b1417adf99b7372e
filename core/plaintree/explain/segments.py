"""A breakdown by segments in words and tables, for a reader without statistics."""

import math
from collections.abc import Callable, Iterator, Sequence
from statistics import NormalDist

from pydantic import Field

from plaintree.assess.estimates import TWO_SIDED_95
from plaintree.assess.segments import MIN_ROWS
from plaintree.explain import wording
from plaintree.explain.lines import number_text
from plaintree.model.assessment import Breakdown, Compared, Estimate, Record, Segment
from plaintree.table.schema import Label, Target, label_text

NOTABLE_RATIO = 0.8
"""The four-fifths rule: of two rates, the lower is less than this share of the higher."""
NOTABLE_BIAS = 0.1
"""As a share of the real rate or, for a number, of the average miss."""
MAX_NAMED = 5
HINTS = (0.8, "nearly always tells"), (0.3, "helps a lot to guess"), (-math.inf, "helps a little to guess")
"""A stand-in's strength in words."""


class PrintedTable(Record):
    caption: str
    headings: list[str]
    rows: list[list[str]]


class BreakdownListing(Breakdown):
    """How the model does in each segment of one column."""

    title: str
    findings: list[str] = Field(description="The differences that are both large and too clear to be chance.")
    tables: list[PrintedTable] = Field(description="The figures as they are printed.")


def list_breakdowns(breakdowns: Sequence[Breakdown], target: Target, positive: Label | None) -> list[BreakdownListing]:
    return [_Writer(breakdown, target, positive).listing() for breakdown in breakdowns]


class _Writer:
    def __init__(self, breakdown: Breakdown, target: Target, positive: Label | None) -> None:
        self._breakdown, self._column, self._is_number = breakdown, breakdown.column, target.kind == "numbers"
        self._statistic = target.statistic + " of" * bool(target.level)
        self._usually = "typically" if target.level else "on average"
        self._segments = [segment for segment in breakdown.segments if segment.actual]
        self._of = f" of {breakdown.target}" * (len(target.names) > 1)
        label = "yes" if target.kind == "flags" else None if positive is None else wording.quoted(label_text(positive))
        self._positive = label and f"{breakdown.target} is {label}"
        self._negative = f"{breakdown.target} is not {label}"
        self._text: Callable[[float], str] = _number if self._is_number else _percent
        self._bands = [band.name for band in self._segments[0].bands] if self._segments else []

    def listing(self) -> BreakdownListing:
        breakdown = self._breakdown
        title = f"Predictions{self._of} by {self._column}" + ", which is protected" * breakdown.protected
        findings = [*self._bias_findings(), *self._gap_findings()]
        if len(self._segments) < 2:
            findings = ["There are no two segments to compare."]
        elif not findings:
            findings = [f"No segment is clearly {'treated' if self._bands else 'predicted'} worse than another."]
        if small := [segment.label for segment in breakdown.segments if segment.rows < MIN_ROWS]:
            findings.append(f"There are too few rows to judge where {self._column} is {_joined(small, 'or')}.")
        return BreakdownListing(
            **dict(breakdown),
            title=title + ", on the training rows, which flatter it" * breakdown.in_sample,
            findings=[*findings, *self._stand_in_findings()],
            tables=[self._main_table(), *map(self._band_table, range(len(self._bands)))],
        )

    def _bias_findings(self) -> Iterator[str]:
        z = _critical_value(len(self._segments))
        for segment in self._segments:
            bias, actual, error = segment.bias, segment.actual, segment.error
            if not (bias and actual and error and segment.predicted is not None and segment.rows >= MIN_ROWS):
                continue
            scale = error.value if self._is_number else _rarer_share(segment)
            if abs(bias.value) > max(z * _spread(bias, bias.value > 0), NOTABLE_BIAS * scale, 1e-9 * abs(actual.value)):
                side = "high" if bias.value > 0 else "low"
                yield (
                    f"Where {self._column} is {segment.label}, the {'predictions' if self._is_number else 'chances'} "
                    f"are too {side}: {self._text(segment.predicted)} {self._usually}, against a real "
                    f"{self._text(actual.value)}."
                )

    def _gap_findings(self) -> Iterator[str]:
        errors = [segment.error for segment in self._segments]
        if self._is_number:
            yield from self._gap(errors, "the average miss is", "large")
        elif not self._bands:  # A policy acts on the score, so the predicted class decides nothing.
            yield from self._gap(errors, "the predicted class is wrong", beyond_rates=bool(self._positive))
        for at, name in enumerate(self._bands):
            outcomes = [segment.bands[at] for segment in self._segments]
            if at:
                stopped = f"rows in which {self._negative} get {self._from_band(at)}"
                yield from self._gap([own.false_alarms for own in outcomes], stopped)
                yield from self._gap(
                    [own.misses for own in outcomes], f'rows in which {self._positive} stay below "{name}"'
                )
            else:
                yield from self._gap([own.share for own in outcomes], f'rows get "{name}"', more_is_better=True)

    def _gap(
        self,
        figures: list[Compared | None],
        phrase: str,
        adverb: str = "often",
        more_is_better: bool = False,
        beyond_rates: bool = False,
    ) -> Iterator[str]:
        """A sentence about the segment that is furthest behind the best-treated one, if any is clearly far.

        With `beyond_rates`, a gap in errors does not count if the rarer class is simply that much commoner there.
        """
        pairs = [(segment, own) for segment, own in zip(self._segments, figures, strict=True) if own]
        if not (bests := [pair for pair in pairs if pair[1].best]):
            return
        # The best is chosen after the fact, so every pair of segments counts as compared.
        (reference, best), z, worse = bests[0], _critical_value(math.comb(len(pairs), 2)), []
        for segment, own in pairs:
            low, high = (own, best) if more_is_better else (best, own)
            is_clear = high.value - low.value > z * math.hypot(_spread(high, True), _spread(low, False))
            excuse = max(1, _rarer_share(segment) / (_rarer_share(reference) or 1)) if beyond_rates else 1
            if segment.rows >= MIN_ROWS and is_clear and low.value * excuse < NOTABLE_RATIO * high.value:
                worse.append((segment, own))
        if not worse:
            return
        (segment, own), *others = sorted(worse, key=lambda pair: -abs(pair[1].value - best.value))
        more = "more often" if adverb == "often" else "larger"
        times = f"{_times(own.ratio.value).replace('×', ' times')} as {adverb} as" if own.ratio else f"{more} than"
        sentence = (
            f"Where {self._column} is {segment.label}, {phrase} {times} where it is {reference.label}: "
            f"{self._text(own.value)} against {self._text(best.value)}."
        )
        if more_is_better and segment.actual and reference.actual:
            rates = f"{_percent(segment.actual.value)} and {_percent(reference.actual.value)}"
            sentence += f" In fact {self._positive} in {rates} of their rows."
        if others:
            sentence += f" There is also a clear gap for {_joined([other.label for other, _ in others], 'and')}."
        yield sentence

    def _stand_in_findings(self) -> Iterator[str]:
        for own in self._breakdown.stand_ins or ():
            hint = next(words for least, words in HINTS if own.strength >= least)
            yield (
                f"The model uses {own.feature}, which stands in for {self._column}: knowing it {hint} whether "
                f"{self._column} is {own.segment}."
            )
        if self._breakdown.stand_ins == []:
            yield f"No single feature that the model uses stands in for {self._column}."

    def _main_table(self) -> PrintedTable:
        has_auc = any(segment.auc for segment in self._segments)
        if self._is_number:
            headings, caption = (
                ["really", "predicted", "average miss"],
                f"The {self._statistic} {self._breakdown.target}.",
            )
        else:
            headings = ["really", "predicted", "wrong class"]
            caption = f"How often {self._positive or 'the predicted class is right'}."
            caption += " Where the rare class is more common, more rows get the wrong class." * bool(self._positive)
            caption += " AUC says how well the scores sort the rows: 0.5 is by chance, and 1 perfectly." * has_auc

        def cells(own: Segment) -> list[str]:
            predicted = "" if own.predicted is None else self._text(own.predicted)
            figures = [_cell(own.actual, self._text), predicted, *self._compared(own, own.error)]
            return [f"{own.rows:,}", *figures, *[_cell(own.auc, "{:.2f}".format)] * has_auc]

        return PrintedTable(
            caption=f"{caption} The true figure most likely lies within the brackets.",
            headings=[self._column, "rows", *headings, "to best", *["AUC"] * has_auc],
            rows=[[segment.label, *cells(segment)] for segment in self._breakdown.segments],
        )

    def _band_table(self, at: int) -> PrintedTable:
        names = ["share", "false_alarms", "misses"][: 3 if at else 1]
        caption, band = f'The share of rows that get "{self._bands[at]}".', self._from_band(at)
        if at:
            caption += (
                f" False alarms: of the rows in which {self._negative}, those that get {band}. Misses: of the rows in "
                f"which {self._positive}, those that get a milder band."
            )
        return PrintedTable(
            caption=caption,
            headings=[self._column, *(text for name in names for text in (name.replace("_", " "), "to best"))],
            rows=[
                [own.label, *(text for name in names for text in self._compared(own, getattr(own.bands[at], name)))]
                for own in self._segments
            ],
        )

    def _from_band(self, at: int) -> str:
        return f'"{self._bands[at]}"' + " or a sterner band" * (at + 1 < len(self._bands))

    def _compared(self, segment: Segment, figure: Compared | None) -> list[str]:
        ratio = "best" if figure and figure.best else _times(figure.ratio.value) if figure and figure.ratio else ""
        return [_cell(figure, self._text), ratio * (segment.rows >= MIN_ROWS)]


def _critical_value(comparisons: int) -> float:
    """With Bonferroni's correction, so that equal segments give a finding in at most one table of twenty."""
    return NormalDist().inv_cdf(1 - 0.025 / max(comparisons, 1))


def _spread(estimate: Estimate, downwards: bool) -> float:
    """The standard error that the interval implies on one side."""
    end = estimate.low if downwards else estimate.high
    return math.inf if end is None else abs(end - estimate.value) / TWO_SIDED_95


def _cell(estimate: Estimate | None, text: Callable[[float], str]) -> str:
    if estimate is None:
        return ""
    if estimate.low is None or estimate.high is None:
        return text(estimate.value)
    return f"{text(estimate.value)} ({text(estimate.low).removesuffix('%')} to {text(estimate.high).removesuffix('%')})"


def _percent(share: float) -> str:
    return f"{share:.0%}" if 0.0995 <= share <= 0.9 else wording.percent(round(share, 12))


def _number(number: float) -> str:
    return number_text(number, 4 if abs(number) >= 100 else 3)


def _times(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 1.295 else 1 if ratio < 10 else 0}f}×"


def _joined(names: Sequence[str], word: str) -> str:
    *firsts, last = names if len(names) <= MAX_NAMED + 1 else [*names[:MAX_NAMED], f"{len(names) - MAX_NAMED} more"]
    return f"{', '.join(firsts)} {word} {last}" if firsts else last


def _rarer_share(segment: Segment) -> float:
    return min(segment.actual.value, 1 - segment.actual.value) if segment.actual else 0
