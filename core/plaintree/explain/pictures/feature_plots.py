"""Plots with features on their axes: partial dependence, decision regions and oblique splits."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.colors import Normalize, TwoSlopeNorm, to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from plaintree.arrays import Flags, Floats, Ints
from plaintree.errors import InputError
from plaintree.explain import conditions, wording
from plaintree.explain.dependence import POINTS, Dependence, DependencePoint, set_feature
from plaintree.explain.pictures import style
from plaintree.explain.pictures.picture import Picture, to_picture
from plaintree.explain.pictures.style import SMALL, ValueFormatter, number, shorten, width_of
from plaintree.explain.pictures.tree_view import TreeView
from plaintree.model.layout import OBLIQUE
from plaintree.model.model import Model
from plaintree.model.node import Node, ObliqueSplit, build_tree
from plaintree.table.dataset import Dataset
from plaintree.table.schema import Feature, label_text

_MAX_LABELS = 16
_MAX_POINTS, _LEAST_POINTS = 600, 40
_GRID = 160
_MAX_COLUMNS_FOR_FINE_GRID = 200
_MAX_CELLS, _MAX_WORK = 3e6, 3e7
"""The limits on the answers that are worked out for one picture, and on those times the trees."""
_LEAST_ROWS, _CLEAR_ERRORS = 100, 2.5


class FeatureAxis:
    """Maps a feature's values to an axis: a number to itself, and the commonest labels to 0, 1, 2 and so on."""

    def __init__(self, feature: Feature, values: Floats) -> None:
        self.feature, known = feature, values[~np.isnan(values)]
        known = known if len(known) else np.zeros(1)
        if feature.levels:
            codes, counts = np.unique(known, return_counts=True)
            self._codes = np.sort(codes[np.argsort(-counts, kind="stable")[:_MAX_LABELS]])
            self._is_partial = len(codes) > _MAX_LABELS
            self.limits = -0.5, len(self._codes) - 0.5
        else:
            low, inner_low, inner_high, high = np.quantile(known, [0, 0.01, 0.99, 1]).tolist()
            whisker = (inner_high - inner_low) / 2 or high - low  # Outliers must not squeeze the rest.
            low, high = max(low, inner_low - whisker), min(high, inner_high + whisker)
            padding = 0.03 * (high - low) or 0.5 * max(1, abs(low))
            self.limits = low - padding, high + padding

    def cells(self, count: int) -> Floats:
        """The centres of about `count` equal cells along the axis."""
        count -= count % len(self._codes) if self.feature.levels else 0
        return self.limits[0] + (np.arange(count) + 0.5) * (self.limits[1] - self.limits[0]) / count

    def steps(self, values: Floats) -> Floats:
        """Evenly spaced values of a number, as far as both the axis and these `values` reach."""
        cells = self.cells(POINTS)
        return self.value_at(cells[(cells > np.fmin.reduce(values)) & (cells < np.fmax.reduce(values))])

    def value_at(self, positions: Floats) -> Floats:
        if self.feature.levels:
            return np.asarray(self._codes[np.rint(positions).astype(np.int64)])
        return positions if self.feature.kind == "number" else np.rint(positions)

    def position_of(self, values: Floats, rng: np.random.Generator) -> Floats:
        """Labels are jittered, so that rows with the same one do not hide each other."""
        if not self.feature.levels:
            return values
        places = np.where(np.isin(values, self._codes), np.searchsorted(self._codes, values), np.nan)
        return places + rng.uniform(-0.35, 0.35, len(values))

    def configure(self, axis: Axis) -> None:
        is_horizontal, room = isinstance(axis, XAxis), style.chart_width() - 170
        feature, name = self.feature, shorten(self.feature.name, room if is_horizontal else 220)
        if feature.levels:
            labels = [shorten(feature.levels[int(code)], max(90, style.narrowed(110)), SMALL) for code in self._codes]
            is_crowded = is_horizontal and max(width_of(label, SMALL) for label in labels) * len(labels) > room - 30
            angle = 40 if room > 18 * len(labels) else 90
            slant = {"rotation": angle, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
            axis.set_ticks(range(len(labels)), labels, **slant)  # type: ignore[arg-type]
            name += " (commonest)" * self._is_partial
        elif feature.kind == "date":
            axis.set_major_formatter(ValueFormatter(partial(wording.value_text, feature)))
            axis.set_major_locator(MaxNLocator(max(1, int(room // 90)), integer=True))
        else:
            n_ticks = max(2, int(room // 60)) if is_horizontal else 6
            axis.set_major_locator(MaxNLocator(n_ticks, integer=feature.kind == "whole", steps=[1, 2, 5, 10]))
        axis.set_label_text(name)


def draw_dependence(
    feature: Feature, dependence: Dependence, colours: Mapping[int, str], are_probabilities: bool
) -> Picture:
    """Plot the outputs whose indices are the keys of `colours`."""
    names = [dependence.outputs[k] for k in colours]
    subject = names[0]
    if are_probabilities:
        subject = f"the chance of “{names[0]}”" if len(names) == 1 else "each class's chance"
    title = f"How {shorten(subject, 230)} follows {shorten(feature.name, 380)}"
    note = f"The mean answer for {wording.rows_text(dependence.rows)}, if all had this value and kept their other ones."
    if feature.levels:
        figure, axes = style.chart(title, note, 130 + 24 * min(len(dependence.points), _MAX_LABELS + 1))
        _draw_labels(axes, dependence.points, colours)
    else:
        figure, axes = style.chart(title, note + " The ticks below show where the rows lie.")
        _draw_curves(axes, feature, dependence.points, colours)
        _draw_codes(axes, feature, dependence.special, colours)
    value_axis = axes.xaxis if feature.levels else axes.yaxis
    value_axis.set_label_text(
        "Mean probability" if are_probabilities else f"Mean {shorten(names[0], style.narrowed(220))}"
    )
    if are_probabilities:
        value_axis.set_major_formatter(ValueFormatter(style.percent_tick))
    if len(colours) > 1:
        labels = [shorten(name, 84, SMALL) for name in names]
        style.legend_below(figure, 4, handles=axes.lines[: len(colours)], labels=labels)
    return to_picture(figure, title)


def _draw_labels(axes: Axes, points: Sequence[DependencePoint], colours: Mapping[int, str]) -> None:
    shown = [point for position, point in enumerate(points) if position < _MAX_LABELS or point.value is None]
    for marker, (k, colour) in zip(style.MARKERS, colours.items(), strict=False):
        axes.plot([point.means[k] for point in shown], range(len(shown)), marker, color=colour, markersize=8)
    labels = [
        "(missing)" if point.value is None else shorten(str(point.value), style.narrowed(150), SMALL) for point in shown
    ]
    axes.set_yticks(range(len(shown)), labels)
    axes.set_ylim(len(shown) - 0.5, -0.5)
    axes.locator_params(axis="x", nbins=int(style.narrowed(5)))


def _draw_curves(axes: Axes, feature: Feature, points: Sequence[DependencePoint], colours: Mapping[int, str]) -> None:
    known = [point for point in points if point.value is not None]
    values = np.array([_as_number(point.value) for point in known])
    for dashes, (k, colour) in zip(style.DASHES, colours.items(), strict=False):
        dots = "o" if len(known) < 12 else ""
        axes.plot(values, [point.means[k] for point in known], color=colour, linestyle=dashes, marker=dots, ms=4)
    ticks = values[[point.share > 0 for point in known]]
    axes.plot(ticks, np.full(len(ticks), 0.015), "|", color=style.MUTED, transform=axes.get_xaxis_transform())
    axes.margins(y=0.1)
    if len(known) < len(points) and len(colours) == 1:
        axes.axhline(points[-1].means[next(iter(colours))], label="If it is missing", **style.REFERENCE_LINE)
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
    FeatureAxis(feature, values).configure(axes.xaxis)


def _draw_codes(axes: Axes, feature: Feature, points: Sequence[DependencePoint], colours: Mapping[int, str]) -> None:
    """A special code has no place on the axis, so it is a level across it."""
    for at, (code, point) in enumerate(zip(feature.codes, points, strict=False)):
        for k, colour in colours.items():
            axes.axhline(point.means[k], color=colour, linestyle=":", linewidth=1)
            place = (0.01 + 0.24 * (at % 4), point.means[k])
            axes.text(*place, f"code {code}", color=style.MUTED, va="bottom", transform=axes.get_yaxis_transform())


def _as_number(value: float | str | None) -> float | None:
    return (date.fromisoformat(value) - date(1970, 1, 1)).days if isinstance(value, str) else value


class _Plane:
    """The plane of two features, with a scatter plot of the training rows."""

    def __init__(self, model: Model, rows: Dataset, features: Sequence[int], output: int) -> None:
        self.rows, self.features, self.output = rows, list(features), output
        self.target = rows.schema.target
        self.colours = style.class_colours(model) if self.target.classes else []
        self.x_axis, self.y_axis = (FeatureAxis(rows.schema.features[index], rows.x[:, index]) for index in features)
        order = np.random.default_rng(0).permutation(rows.n_rows)
        order = order[np.argsort(np.isnan(rows.x[:, self.features][order]).any(axis=1), kind="stable")]
        self._drawn, self.dots = order[:_MAX_POINTS], "training rows"
        if 0 < len(self.colours) * _LEAST_POINTS <= _MAX_POINTS:
            codes = rows.y[order, output]
            firsts = np.concatenate([order[codes == code][:_LEAST_POINTS] for code in np.unique(codes)])
            if len(further := np.setdiff1d(firsts, self._drawn)):
                self._drawn = np.append(self._drawn, further)
                self.dots += ", with extra ones of rare classes"

    def grid(self, size: int) -> tuple[Floats, Floats, Floats]:
        """The cells' positions along x and along y, and the two features' values in each cell."""
        xs, ys = self.x_axis.cells(size), self.y_axis.cells(size)
        values = np.meshgrid(self.x_axis.value_at(xs), self.y_axis.value_at(ys))
        return xs, ys, np.column_stack([mesh.ravel() for mesh in values])

    def norm(self) -> Normalize:
        low, middle, high = np.quantile(self.rows.y[:, self.output], [0.01, 0.5, 0.99])
        return TwoSlopeNorm(middle, low, high) if low < middle < high else Normalize(low, high + (low == high))

    def draw_rows(self, figure: Figure, axes: Axes) -> None:
        rng, chosen = np.random.default_rng(0), self._drawn
        x = self.x_axis.position_of(self.rows.x[chosen, self.features[0]], rng)
        y = self.y_axis.position_of(self.rows.x[chosen, self.features[1]], rng)
        outcomes = self.rows.y[chosen, self.output]
        edge = style.WHITE if self.target.classes else style.INK
        properties: dict[str, Any] = {"s": 28, "edgecolors": edge, "linewidths": 0.5, "zorder": 3}
        if self.target.kind == "numbers":
            dots = axes.scatter(x, y, c=outcomes, cmap=style.LOW_TO_HIGH, norm=self.norm(), **properties)
            bar = figure.colorbar(dots, format=ValueFormatter(number), aspect=30, pad=0.02)
            bar.set_label(shorten(self.target.names[self.output], 280))
            bar.ax.set_yscale("linear")
            bar.outline.set_visible(False)
        else:
            self._draw_classes(figure, axes, x, y, outcomes, properties)
        self.x_axis.configure(axes.xaxis)
        self.y_axis.configure(axes.yaxis)
        axes.set(xlim=self.x_axis.limits, ylim=self.y_axis.limits)

    def _draw_classes(
        self, figure: Figure, axes: Axes, x: Floats, y: Floats, codes: Floats, properties: dict[str, Any]
    ) -> None:
        labels, counts = self.target.classes[self.output], np.bincount(codes.astype(np.int64))
        commonest = [int(k) for k in np.argsort(-counts, kind="stable") if counts[k]]
        handles = {}
        for k in commonest:  # The rare classes come on top.
            marker, colour = style.MARKERS[k % len(style.MARKERS)], self.colours[k]
            axes.scatter(x[codes == k], y[codes == k], color=colour, marker=marker, **properties)
            handles[k] = Line2D([], [], color=colour, marker=marker, linestyle="none")
        listed = sorted(commonest[:12])
        names = [shorten(label_text(labels[k]), 96 if len(listed) > 2 else style.narrowed(190), SMALL) for k in listed]
        style.legend_below(figure, 4, handles=[handles[k] for k in listed], labels=names)


def _distinct_cells(model: Model, feature: int, values: Floats, n_steps: int) -> tuple[Floats, Ints]:
    """Join an axis's cells where the model cannot tell them apart, and else into `n_steps` steps.

    Returns a value for each stretch, and each cell's stretch.
    """
    tests, terms = model.trees[0].arrays.tests, model.trees[0].arrays.terms
    keys, steps = values, np.floor(np.arange(len(values)) * n_steps / len(values))
    if len(model.trees) > 1:
        keys = steps if len(np.unique(values)) > n_steps else values
    elif not model.schema.features[feature].levels:
        thresholds = tests["threshold"][(tests["feature"] == feature) & (tests["kind"] != OBLIQUE)]
        is_sloped = feature in terms["feature"] or feature in terms["second"][terms["operator"] > 0]
        keys = steps * is_sloped + np.searchsorted(np.sort(thresholds), values)
    _, firsts, stretches, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    return values[firsts + counts // 2], stretches


def _mean_answers(model: Model, plane: _Plane, xs: Floats, ys: Floats) -> tuple[Floats, Floats, int]:
    """For each cell, the mean outputs of the rows if all had its two values, and their standard errors.

    Last comes the number of rows, which are a sample if all would take too long.
    """
    rows, n_steps = plane.rows, 54 if len(model.trees) == 1 else 28
    (across, columns), (up, lines) = (
        _distinct_cells(model, feature, axis.value_at(positions), n_steps)
        for feature, axis, positions in zip(plane.features, (plane.x_axis, plane.y_axis), (xs, ys), strict=True)
    )
    n_answers = min(_MAX_CELLS, _MAX_WORK / len(model.trees))
    sample = rows.sample(max(_LEAST_ROWS, int(n_answers / len(across) / len(up))))
    x, shares = np.array(sample.x, order="C"), sample.weights / sample.weights.sum()
    means, variances = np.empty((2, len(up), len(across), model.schema.target.n_outputs))
    for line, column in np.ndindex(means.shape[:2]):
        set_feature(model.schema, x, plane.features[0], across[column])
        set_feature(model.schema, x, plane.features[1], up[line])
        means[line, column] = shares @ (outputs := model.outputs(x))
        variances[line, column] = shares**2 @ (outputs - means[line, column]) ** 2
    errors, cells = np.sqrt(variances * (1 - sample.n_rows / rows.n_rows)), np.ix_(lines, columns)
    return means[cells].reshape(len(xs) * len(ys), -1), errors[cells].reshape(len(xs) * len(ys), -1), sample.n_rows


def _is_close_call(model: Model, outputs: Floats, errors: Floats, output: int) -> Flags:
    """Whether other sampled rows might have given another class."""
    decided, reach = model.decide(outputs)[:, output], _CLEAR_ERRORS * errors
    if model.schema.target.kind == "flags":
        return np.asarray(np.abs(outputs - 0.5) < reach)[:, output]
    against = np.where(decided[:, None] == np.arange(outputs.shape[1]), -reach, reach)
    return np.asarray(model.decide(outputs + against)[:, output] != decided)


def draw_regions(model: Model, rows: Dataset, features: Sequence[int], output: int = 0) -> Picture:
    plane, target = _Plane(model, rows, features, output), model.schema.target
    is_cheap = len(model.trees) == 1 and rows.x.shape[1] + target.n_outputs <= _MAX_COLUMNS_FOR_FINE_GRID
    xs, ys, values = plane.grid(_GRID if is_cheap else _GRID // 2)
    note = f"The background is the model's answer; dots are {plane.dots}."
    if any(model.schema.owners[index] not in features for index in model.used_features):
        outputs, errors, n_rows = _mean_answers(model, plane, xs, ys)
        note = (
            f"The background is the mean answer for {wording.rows_text(n_rows)}, if all had these two values and kept "
            f"their other ones. Dots are {plane.dots}."
        )
    else:
        cells = np.full((len(values), rows.x.shape[1]), np.nan)
        for feature, column in zip(features, values.T, strict=True):
            set_feature(model.schema, cells, feature, column)
        outputs, errors = model.outputs(cells), np.zeros((len(cells), target.n_outputs))
    is_close = _is_close_call(model, outputs, errors, output) if target.classes else np.zeros(len(outputs), np.bool_)
    note += " White is too close to call." * bool(is_close.any())
    title = f"{target.names[output]} by {plane.x_axis.feature.name} and {plane.y_axis.feature.name}"
    figure, axes = style.chart(title, note, 400)
    shape = len(ys), len(xs)
    if target.kind == "numbers":
        colours = style.LOW_TO_HIGH(plane.norm()(outputs[:, output]))[:, :3]
    else:
        shares = outputs if target.kind == "classes" else np.column_stack([1 - outputs[:, output], outputs[:, output]])
        palette = np.array([to_rgb(colour) for colour in plane.colours])
        decided = model.decide(outputs)[:, output].astype(np.int64)
        if len(palette) == 2:
            colours = 0.55 + 0.45 * style.LOW_TO_HIGH(shares[:, plane.colours.index(style.ORANGE)])[:, :3]
        else:
            colours = 1 - (0.08 + 0.32 * np.take_along_axis(shares, decided[:, None], 1)) * (1 - palette[decided])
        colours[is_close] = 1
        _draw_boundary(axes, plane, np.where(is_close, np.nan, decided).reshape(shape))
    extent = (*plane.x_axis.limits, *plane.y_axis.limits)
    axes.imshow(colours.reshape(*shape, 3), extent=extent, origin="lower", aspect="auto", interpolation="nearest")
    axes.grid(False)
    plane.draw_rows(figure, axes)
    return to_picture(figure, title)


def _draw_boundary(axes: Axes, plane: _Plane, decided: Floats) -> None:
    """Draw the decision boundary: the edges between grid cells of different classes. NaN is no class."""
    xs = np.linspace(*plane.x_axis.limits, decided.shape[1] + 1)
    ys = np.linspace(*plane.y_axis.limits, decided.shape[0] + 1)
    (i, j), (k, m) = (np.nonzero(np.abs(np.diff(decided, axis=axis)) > 0) for axis in (1, 0))
    starts = np.concatenate([[xs[j + 1], ys[i]], [xs[m], ys[k + 1]]], axis=1)
    ends = np.concatenate([[xs[j + 1], ys[i + 1]], [xs[m + 1], ys[k + 1]]], axis=1)
    axes.plot(*np.stack([starts, ends, np.full_like(ends, np.nan)], 2).reshape(2, -1), color=style.INK, linewidth=1)


def split_plane(node: Node) -> list[int]:
    """The features of an oblique split on exactly two; empty for any other node."""
    split = node.tests[0] if node.tests else None
    features = list(dict.fromkeys(term.feature for term in split.terms)) if isinstance(split, ObliqueSplit) else []
    return features if len(features) == 2 else []


def draw_split(view: TreeView, index: int, output: int = 0) -> Picture:
    node = view.nodes[view.require(index)]
    if not (features := split_plane(node)):
        raise InputError.about(
            "node", f"Node {index} does not split on two features. The list of pictures names those that do."
        )
    assert view.rows
    split, reaching = node.tests[0], np.flatnonzero(view.reaching(index))
    assert isinstance(split, ObliqueSplit)
    plane = _Plane(view.model, view.rows.subset(reaching) if len(reaching) > 1 else view.rows, features, output)
    title = conditions.phrase(view.features, conditions.passing(split, 0))
    where = view.path_text(index)
    note = f"The shaded side passes the test. {f'Where {where}, dots' if where else 'Dots'} are {plane.dots}."
    figure, axes = style.chart(title, note, 380)
    xs, ys, cells = plane.grid(3 * _GRID)
    terms = [replace(term, feature=features.index(term.feature)) for term in split.terms]
    sum_tree = build_tree(Node(np.array([-split.threshold]), 1, 1, terms=terms))
    margin = sum_tree.outputs(cells).reshape(len(ys), -1)
    if margin.min() < 0 < margin.max():
        axes.contourf(xs, ys, margin, [margin.min() - 1, 0], colors=[style.INK], alpha=0.08)
        axes.contour(xs, ys, margin, [0], colors=[style.INK], linewidths=1.5)
    plane.draw_rows(figure, axes)
    return to_picture(figure, title)
