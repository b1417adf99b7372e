"""Draw a page: its rules, then each line as a small chart on a common scale, over the training rows' distribution."""

from collections.abc import Sequence
from itertools import pairwise, takewhile
from string import ascii_lowercase

import numpy as np

from plaintree.arrays import Floats
from plaintree.explain import summary, wording
from plaintree.explain.lines import PageView
from plaintree.explain.page import PageWriter
from plaintree.explain.pictures import style
from plaintree.explain.pictures.picture import LINE_HEIGHT, Canvas, Picture
from plaintree.explain.pictures.style import INK, MUTED, SIZE, SMALL, TINY, shorten, width_of, wrap
from plaintree.model.page import Line
from plaintree.table.dataset import Dataset

_WIDTH, _NARROW, _GAP, _LEAST_CHART_WIDTH = 940, 600, 14, 270
_PLOT_HEIGHT, _FOOT, _PADDING, _SLOT, _TINY_HEIGHT = 112, 16, 10, 48, 13
_BINS, _BAR, _HISTOGRAM_HEIGHT, _ROWS_FILL = 20, 8, 60, "#e1e5eb"
_LEAST_SHARE = 0.2
"""Of the distance between a line's ends, for the stretch between two knots."""
_MAX_RULES, _MAX_LINES, _MAX_SLOTS, _MAX_COLUMNS = 64, 60, 12, 8


def _typeset(number: str) -> str:
    return number.replace("-", "−", number.startswith("-"))


class PageDrawing:
    """Several classes share each chart. Numbers have units of their own, so only the one at `target` is drawn."""

    def __init__(self, view: PageView, rows: Dataset | None, target: int = 0) -> None:
        self._view, self._listing, self._rows, self._canvas = view, PageWriter(view).listing(), rows, Canvas()
        self._width = min(_WIDTH, style.most_width())
        self._margin = 2 if self._width < _NARROW else 18
        self._inner = self._width - 2 * self._margin
        self._across = max(1, int((self._inner + _GAP) // (_LEAST_CHART_WIDTH + _GAP)))
        self._chart_width = (self._inner + _GAP) / self._across - _GAP
        self._outputs = list(range(len(view.outputs)))[:_MAX_COLUMNS] if view.combine == "points" else [target]
        self._colours, self._taken = [INK], list[tuple[float, float, float]]()
        if len(self._outputs) > 1:
            palette = style.class_colours(view.model)
            self._colours = [palette[view.columns[k]] for k in self._outputs]
        every = np.concatenate([self._heights(line) for line in view.page.lines])
        self._low, self._span = every.min(initial=0), (every.max(initial=0) - every.min(initial=0)) or 1

    def _heights(self, line: Line) -> Floats:
        """(entries, outputs). Factors are on a logarithmic scale, on which a steady rate is a straight line."""
        scores = self._view.entry_scores(line)
        return (self._view.shown(scores) if self._view.combine == "points" else scores)[:, self._outputs]

    def picture(self) -> Picture:
        canvas, listing = self._canvas, self._listing
        start, add, read = listing.steps
        y: float = self._margin - 12
        for line in wrap(listing.title, self._inner, 3, SIZE + 4, True):
            canvas.text(self._margin, y := y + 20, line, INK, SIZE + 4, bold=True)
        y = self._paragraph(listing.training, y + 6)
        y = self._step(1, start, y)
        y = self._draw_rules(y) if len(listing.rules) > 1 else y
        y = self._draw_legend(self._step(2, add, y))
        slots = [slot for slot, line in enumerate(listing.lines) if not line.only_missing]
        slots, further_slots = slots[:_MAX_LINES], slots[_MAX_LINES:]
        for first in range(0, len(slots), self._across):
            y = self._draw_charts(slots[first : first + self._across], y + 8)
        for printed in (printed for printed in listing.lines if printed.only_missing):
            amounts = ", ".join(_typeset(printed.entries[-1].amounts[k]) for k in self._outputs)
            y = self._paragraph(f"{printed.feature} counts only if it is missing: {amounts}", y, INK, SIZE)
        y = self._draw_chances(self._step(3, read, y)) + 8
        has_many_groups = any(len(self._view.page.lines[slot].groups) >= _MAX_SLOTS for slot in slots)
        omitted = bool(further_slots) or has_many_groups or len(listing.rules) > _MAX_RULES
        for note in [*listing.notes, *["Some rules, lines or labels are left out of this picture."] * omitted]:
            y = self._paragraph(note, y)
        return canvas.picture(self._width, y + 18, listing.title)

    def _paragraph(self, text: str, y: float, colour: str = MUTED, size: float = SMALL) -> float:
        for line in wrap(text, self._inner, 16, size):
            self._canvas.text(self._margin, y := y + LINE_HEIGHT, line, colour, size)
        return y

    def _step(self, number: int, text: str, y: float) -> float:
        y += 14
        for line in wrap(f"{number}. {text}", self._inner, 12, bold=True):
            self._canvas.text(self._margin, y := y + LINE_HEIGHT + 1, line, bold=True)
        return y + 6

    def _draw_rules(self, y: float) -> float:
        canvas, listing, rules = self._canvas, self._listing, self._listing.rules[:_MAX_RULES]
        table = [
            [
                shorten(listing.headings[k], 64 if self._outputs[1:] else 160, SMALL),
                *(_typeset(rule.amounts[k]) for rule in rules),
            ]
            for k in self._outputs
        ]
        table.append(["rows", *(f"{round(rule.support):,}" for rule in rules)])
        if rules[0].outcome:
            table.append(["in training", *(shorten(rule.outcome, 140) for rule in rules)])
        widths = [16 + max(width_of(cell, bold=True) for cell in column) for column in table]
        # The columns that leave the conditions too little room go under them, but for the first.
        n_beside = max(1, int(np.searchsorted(np.cumsum(widths), self._inner - 300)))
        table, widths, under = table[:n_beside], widths[:n_beside], table[n_beside:]
        outline = list(takewhile(lambda row: (row.rule or 0) <= _MAX_RULES, listing.outline))
        indent = min(20, self._inner / 6 / max(1, *(row.depth for row in outline)))
        longest = max(indent * row.depth + width_of(row.text) for row in outline)
        room = min(self._inner - sum(widths), max(300, 60 + longest))
        ends = (self._margin + room + np.cumsum(widths)).tolist()
        for column, end in zip(table, ends, strict=True):
            canvas.text(end, y + 8, column[0], MUTED, SMALL, align="right")
        y += 18
        for row in outline:
            left, top = self._margin + 34 + indent * row.depth, y
            with canvas.group(rules[row.rule - 1].text if row.rule else row.text, data_rule=row.rule):
                for line in wrap(style.with_signs(row.text), self._margin + room - left, 10):
                    canvas.text(left, (y := y + LINE_HEIGHT) - 4, line)
                rest = "; ".join(f"{column[0]}: {column[row.rule]}" for column in under) if row.rule else ""
                for line in wrap(rest, ends[-1] - left, 10, SMALL):
                    canvas.text(left, (y := y + LINE_HEIGHT) - 4, line, MUTED, SMALL)
                y += 6
                if row.rule:
                    canvas.box(self._margin, top + 2, 24, 17, INK, 5)
                    canvas.text(self._margin + 12, top + 10.5, str(row.rule), style.WHITE, SMALL, True, "center")
                    canvas.line((left, y), (ends[-1], y), style.GRID)
                    for k, (column, end) in enumerate(zip(table, ends, strict=True)):
                        is_start = k < len(self._outputs)
                        canvas.text(
                            end, top + 11, column[row.rule], INK if is_start else MUTED, SIZE, is_start, "right"
                        )
            for guide in (self._margin + 38 + indent * depth for depth in range(row.depth)):
                canvas.line((guide, top), (guide, y), style.NEUTRAL)
        return y

    def _draw_legend(self, y: float) -> float:
        view, canvas = self._view, self._canvas
        note = "All the charts have the same scale upwards. Across, close values are drawn apart."
        note += " Grey shows where the training rows lie." if self._rows else ""
        if len(view.outputs) > len(self._outputs):
            note += f" They are for {', '.join(view.outputs[k] for k in self._outputs)}."
        y, x = self._paragraph(note, y - 4) + 4, float(self._margin)
        if len(self._outputs) == 1:
            return y
        for k, colour in zip(self._outputs, self._colours, strict=True):
            label = shorten(view.outputs[k], 84, SMALL)
            if x + 16 + width_of(label, SMALL) > self._width:
                x, y = self._margin, y + LINE_HEIGHT
            canvas.box(x, y + 8, 11, 11, colour, 2)
            canvas.text(x + 16, y + 13, label, INK, SMALL)
            x += 28 + width_of(label, SMALL)
        return y + 20

    def _draw_charts(self, slots: Sequence[int], top: float) -> float:
        """One row of charts, whose frames are as high as the longest labels need."""
        lefts = [self._margin + (self._chart_width + _GAP) * position for position in range(len(slots))]
        head = LINE_HEIGHT * max(len(self._heading(slot)[0]) - 1 for slot in slots)
        bottom = 4 + max(self._draw_chart(slot, left, top, head) for slot, left in zip(slots, lefts, strict=True))
        for left in lefts:
            self._canvas.box(left, top, self._chart_width, bottom - top, "none", 6, style.BORDER)
        return bottom + _GAP - 8

    def _heading(self, slot: int) -> tuple[list[str], str]:
        """A chart's name, in lines, and how often it came back. That goes after the last line, which may be empty."""
        printed, room = self._listing.lines[slot], self._chart_width - 2 * _PADDING
        times = summary.format_recurrence(printed.recurrence, self._listing.refits)
        times, name = times and f"came back {times}", wrap(printed.feature, room, 3, bold=True)
        is_full = width_of(name[-1], bold=True) > room - width_of(times, TINY) - 4 if name and times else False
        return [*name, *[""] * is_full], times

    def _draw_chart(self, slot: int, x: float, top: float, head: float) -> float:
        """`head` is the room for a name's further lines."""
        canvas, line, printed = self._canvas, self._view.page.lines[slot], self._listing.lines[slot]
        left, right, floor = x + _PADDING, x + self._chart_width - _PADDING, top + head + 46 + _PLOT_HEIGHT
        ys = floor - _FOOT - (self._heights(line) - self._low) / self._span * (_PLOT_HEIGHT - _FOOT)
        zero, n_knots = floor - _FOOT + self._low / self._span * (_PLOT_HEIGHT - _FOOT), len(line.knots)
        tooltip = [f"{entry.value}: {', '.join(entry.amounts[k] for k in self._outputs)}" for entry in printed.entries]
        with canvas.group("\n".join([printed.feature, *tooltip]), data_line=slot):
            (name, times), y = self._heading(slot), top + 15 - LINE_HEIGHT
            for text in name:
                canvas.text(left, y := y + LINE_HEIGHT, text, bold=True)
            canvas.text(right, y, times, MUTED, TINY, align="right")
            if len(self._outputs) > 1:
                left = self._draw_scale(left, floor, zero)
            apart = [*range(n_knots, len(ys) - 1)[: _MAX_SLOTS - 1], len(ys) - 1]
            width = (right - left - _SLOT) / max(len(apart) - 1, 1)
            width = min(_SLOT, width / 2) if n_knots else width
            edges = [*(right - _SLOT - width * np.arange(len(apart))[::-1]).tolist(), right]
            places = self._place_knots(line, left, edges[0] - 6, floor) if n_knots else []
            self._draw_shares(line, edges, floor)
            canvas.line((left, zero), (right, zero), style.NEUTRAL)
            bottom = self._draw_curves(slot, places, ys, left, edges[0] - 6, floor) if n_knots else floor
            for entry, (start, end) in zip(apart, pairwise(edges), strict=True):
                step = min(7, (end - start - 6) / len(self._outputs))
                for k, y in enumerate(ys[entry].tolist()):
                    middle = (start + end) / 2 + step * (k - (len(self._outputs) - 1) / 2)
                    canvas.line((middle, zero), (middle, y), self._colour(k, y, zero), 2.5)
                    self._draw_dot(middle, y, self._colour(k, y, zero))
                self._draw_amount(slot, entry, (start + end) / 2, ys[entry, 0], floor, ys[entry, 0] > zero + 1)
            names = [printed.entries[entry].value for entry in apart]
            return self._draw_names(names, edges, x + _PADDING, floor, bottom)

    def _draw_names(self, names: list[str], edges: Sequence[float], left: float, floor: float, bottom: float) -> float:
        """Under each pin its labels or, if any would not fit there, a letter that a list below explains."""
        widths, keys = np.diff(edges) - 3, []
        wrapped = [wrap(name, width, 3, TINY) for name, width in zip(names, widths, strict=True)]
        if any(" ".join(lines) != name for lines, name in zip(wrapped, names, strict=True)):
            keys = list(zip(ascii_lowercase, names[:-1], strict=False))
            wrapped[:-1] = ([letter] for letter, _ in keys)
        for lines, (start, end) in zip(wrapped, pairwise(edges), strict=True):
            for row, text in enumerate(lines):
                self._canvas.text((start + end) / 2, floor + 10 + _TINY_HEIGHT * row, text, MUTED, TINY, align="center")
            bottom = max(bottom, floor + 4 + _TINY_HEIGHT * len(lines))
        for letter, name in keys:
            self._canvas.text(left, bottom + 8, letter, INK, TINY, True)
            for text in wrap(name, self._chart_width - 2 * _PADDING - 14, 4, TINY):
                self._canvas.text(left + 14, (bottom := bottom + _TINY_HEIGHT) - 5, text, MUTED, TINY)
        return bottom + 3 * bool(keys)

    def _draw_scale(self, left: float, floor: float, zero: float) -> float:
        """With several classes the points are read off an axis, since their labels would cover each other."""
        ends = {floor - _FOOT: self._low, floor - _PLOT_HEIGHT: self._low + self._span}
        for y, points in {**{y: end for y, end in ends.items() if abs(y - zero) > 10}, zero: 0}.items():
            self._canvas.text(left + 26, y, _typeset(wording.signed(round(points))), MUTED, TINY, align="right")
        return left + 30

    def _place_knots(self, line: Line, left: float, right: float, floor: float) -> list[float]:
        """Choose the axis, draw the rows' histogram on it, and return where the knots lie.

        The axis is even between two knots, so the line stays straight there. But a short stretch is widened, and a
        long tail narrowed, so that every knot can be read.
        """
        values, weights = np.empty((2, 0))
        if self._rows:
            known = np.isfinite(values := line.subject.values(self._rows.x))
            values, weights = values[known], self._rows.weights[known]
        least, most = np.quantile(values, [0.005, 0.995], method="nearest") if len(values) else line.knots[[0, -1]]
        stops = np.array([min(least, line.knots[0]), *line.knots, max(most, line.knots[-1])])
        shares = np.diff(stops) / (np.ptp(line.knots) or np.ptp(stops) or 1)
        shares[[0, -1]] = shares[[0, -1]].clip(0.02, 0.5)
        shares[1:-1] = shares[1:-1].clip(min(_LEAST_SHARE, 1 / len(line.knots)))
        xs = left + _BAR + (right - left - 2 * _BAR) * np.cumsum([0, *shares]) / shares.sum()
        if len(values):
            inside, is_new = (stops[0] <= values) & (values <= stops[-1]), np.diff(stops, append=np.inf) > 0
            is_new[-2:] = True, stops[-1] > stops[-2]
            self._draw_histogram(np.interp(values[inside], stops[is_new], xs[is_new]), weights[inside], floor)
        places: list[float] = xs[1:-1].tolist()
        return places

    def _draw_histogram(self, xs: Floats, weights: Floats, floor: float) -> None:
        """Few distinct values get a bar each."""
        distinct, positions = np.unique(xs, return_inverse=True)
        if len(distinct) <= 2 * _BINS:
            counts, half = np.bincount(positions, weights), np.diff(distinct).min(initial=2 * _BAR).clip(3) / 2
            for x, height in zip(distinct, _HISTOGRAM_HEIGHT * counts / counts.max(), strict=True):
                self._canvas.box(x - half, floor - height, 2 * half, height, _ROWS_FILL)
        else:
            counts, edges = np.histogram(xs, _BINS, weights=weights)
            tops = floor - _HISTOGRAM_HEIGHT * counts / counts.max()
            self._canvas.area(list(zip(edges.repeat(2), [floor, *tops.repeat(2), floor], strict=True)), _ROWS_FILL)

    def _draw_shares(self, line: Line, edges: Sequence[float], floor: float) -> None:
        """Behind each label, code and missing value, a bar for its share of the rows."""
        if not self._rows:
            return
        schema, x, weights = self._view.model.schema, self._rows.x, self._rows.weights
        groups = self._view.ordered_groups(line)[: len(edges) - 2]
        masks = [*(line.rows_in(schema, x, group.codes) for group in groups), line.lacks_value(schema, x)]
        for mask, (start, end) in zip(masks, pairwise(edges), strict=True):
            if mask.any():
                height = max(1, _PLOT_HEIGHT * weights[mask].sum() / weights.sum())
                self._canvas.box(start + 3, floor - height, end - start - 6, height, _ROWS_FILL)

    def _draw_curves(self, slot: int, xs: list[float], ys: Floats, left: float, right: float, floor: float) -> float:
        canvas, entries = self._canvas, self._listing.lines[slot].entries
        for colour, heights in zip(self._colours, ys[: len(xs)].T.tolist(), strict=True):
            points = list(zip(xs, heights, strict=True))
            for start, end in pairwise([(left, heights[0]), *points, (right, heights[-1])]):
                canvas.line(start, end, colour, 1.8)
            for point in points:
                self._draw_dot(*point, colour)
        free, bottom = [-np.inf] * 3, floor
        for entry, x in enumerate(xs):
            y, neighbours = ys[entry, 0], ys[[max(entry - 1, 0), min(entry + 1, len(xs) - 1)], 0]
            half = width_of(entries[entry].amounts[self._outputs[0]], TINY, True) / 2
            self._draw_amount(slot, entry, max(x, left + half - 6), y, floor, y > neighbours.mean() + 3)
            text = _typeset(entries[entry].value.partition(" or ")[0])
            half = width_of(text, TINY) / 2
            middle = min(max(x, left + half - 4), right - half + 4)
            if (row := next((row for row, end in enumerate(free) if end < middle - half), None)) is not None:
                canvas.line((x, floor), (x, floor + 3), MUTED)
                canvas.text(middle, floor + 10 + _TINY_HEIGHT * row, text, MUTED, TINY, align="center")
                free[row], bottom = middle + half + 2, max(bottom, floor + 16 + _TINY_HEIGHT * row)
        return bottom

    def _colour(self, output: int, y: float, zero: float) -> str:
        if len(self._colours) > 1:
            return self._colours[output]
        return INK if abs(y - zero) < 1e-6 else style.ORANGE if y < zero else style.BLUE

    def _draw_dot(self, x: float, y: float, colour: str) -> None:
        self._canvas.box(x - 3, y - 3, 6, 6, colour, 3)

    def _draw_amount(self, slot: int, entry: int, x: float, y: float, floor: float, is_below: bool) -> None:
        """Beside its dot, wherever it covers no other amount. The tooltip has any that finds no place."""
        amount = _typeset(self._listing.lines[slot].entries[entry].amounts[self._outputs[0]])
        half, shifts = width_of(amount, TINY, True) / 2 + 1, [11, -10, 24, -23] if is_below else [-10, 11, -23, 24]
        for middle in (y + shift for shift in shifts if len(self._outputs) == 1):
            is_free = all(abs(x - at) > half + reach or abs(middle - level) > 12 for at, level, reach in self._taken)
            if is_free and floor - _PLOT_HEIGHT - 18 < middle < floor - 3:
                self._taken.append((x, middle, half))
                self._canvas.text(x, middle, amount, INK, TINY, True, "center")
                return

    def _draw_chances(self, y: float) -> float:
        canvas, chances = self._canvas, self._listing.chances
        if not chances:
            return y
        n_rows = -(-len(chances) // int((self._inner - 48) // 50))
        n_across = -(-len(chances) // n_rows)
        step = min(72, (self._inner - 48) / n_across)
        for row in (chances[first : first + n_across] for first in range(0, len(chances), n_across)):
            canvas.text(self._margin, y + 12, "points", MUTED, SMALL)
            canvas.text(self._margin, y + 32, "chance", MUTED, SMALL)
            canvas.line((self._margin, y + 22), (self._margin + 48 + step * len(row), y + 22), style.GRID)
            for position, entry in enumerate(row):
                x, chance = self._margin + 48 + step * (position + 0.5), entry.amounts[0]
                canvas.text(x, y + 12, _typeset(entry.value), bold=True, align="center")
                chance = chance.replace("under ", "<").replace("over ", ">")
                canvas.text(x, y + 32, chance, size=SIZE if width_of(chance) < step else TINY, align="center")
            y += 48
        return y - 10
