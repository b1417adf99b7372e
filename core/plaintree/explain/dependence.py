"""Partial dependence (Friedman 2001): a model's mean answer as one feature is varied and the others are kept."""

from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from plaintree.arrays import Floats
from plaintree.errors import InputError
from plaintree.explain import wording
from plaintree.model.model import Model
from plaintree.table.cells import Headers, listed, quoted
from plaintree.table.encode import Encoder
from plaintree.table.history import Earlier, HistoryColumns
from plaintree.table.infer import RawColumn
from plaintree.table.schema import Feature, Schema
from plaintree.table.table import Table
from plaintree.table.targets import read_amounts

POINTS = 40
GRID_ROWS = 50_000
"""At most this many rows are sampled to choose the grid of values and their shares."""
AVERAGED_ROWS = (100, 1000)
ROWS_TIMES_TREES = 200_000
"""Within `AVERAGED_ROWS`, a larger ensemble is averaged over fewer rows."""


class DependencePoint(BaseModel):
    value: float | str | None = Field(description="A number, a label or an ISO date; null for a missing value.")
    share: float = Field(description="The share of the table that has this label, or lies nearest to this value.")
    means: list[float] = Field(description="The mean answer if every row had this value, for each of `outputs`.")


class Dependence(BaseModel):
    feature: str
    kind: Literal["number", "whole", "date", "ordinal", "category"]
    outputs: list[str] = Field(description="The classes whose probabilities are averaged, or else the targets.")
    points: list[DependencePoint] = Field(description="In rising order, or the commonest label first; missing last.")
    special: list[DependencePoint] = Field(default=[], description="The same for each of a number's special codes.")
    rows: int = Field(description="How many rows each mean is taken over.")


def table_dependence(
    model: Model, feature: str, table: Table, weight: str | None = None, points: int = POINTS
) -> Dependence:
    """Partial dependence over a table, skipping rows that cannot be read. `weight` names a column of weights."""
    encoder = Encoder(model.schema, features := [*model.used_features, _feature_index(model, feature)])
    table = HistoryColumns(model.schema.histories(features)).complete(table, Earlier(own=True)).rows
    weights = np.ones(table.n_rows)
    if weight is not None:
        weights = read_amounts(RawColumn(table, Headers(table.names).find(weight) or weight)).values
    sampled = np.zeros(table.n_rows, np.bool_)
    sampled[np.random.default_rng(0).permutation(np.flatnonzero(weights > 0))[:GRID_ROWS]] = True
    parts = []
    for start, part in zip(range(0, table.n_rows, GRID_ROWS), table.slices(GRID_ROWS), strict=True):
        encoded, kept = encoder.encode(part), sampled[start : start + GRID_ROWS]
        kept[[fault.row for fault in encoded.faults if fault.row is not None]] = False
        parts.append(encoded.x[kept])
    if not sampled.any():
        raise InputError("The table has no row that the model can read. Use one like its training table.")
    return partial_dependence(model, feature, np.concatenate(parts), weights[sampled], points)


def partial_dependence(
    model: Model, feature: str, x: Floats, weights: Floats, points: int = POINTS, also: Floats | None = None
) -> Dependence:
    """Over a sample of the encoded rows `x`. A grid of quantiles gets the values `also`, with a share of 0."""
    index, target = _feature_index(model, feature), model.schema.target
    described = model.schema.features[index]
    count = int(np.clip(ROWS_TIMES_TREES // len(model.trees), *AVERAGED_ROWS))
    rows = np.random.default_rng(0).permutation(len(x))[:count]
    sample, curve = x[rows], []
    shares, code_feature = weights / weights.sum(), model.schema.code_feature(index)
    has_code = x[:, code_feature] < len(described.codes) if code_feature else np.zeros(len(x), np.bool_)
    for value, share in _grid(described, x[~has_code, index], shares[~has_code], points, also):
        set_feature(model.schema, sample, index, value)
        means = np.average(model.outputs(sample), axis=0, weights=weights[rows])
        curve.append(DependencePoint(value=_display_value(described, value), share=share, means=means.tolist()))
    codes = []
    for position, code in enumerate(described.special if code_feature else ()):
        sample[:, index], sample[:, code_feature] = np.nan, position
        means, share = np.average(model.outputs(sample), 0, weights[rows]), shares[x[:, code_feature] == position].sum()
        codes.append(DependencePoint(value=_display_value(described, code), share=share, means=means.tolist()))
    outputs = model.label_texts[0] if target.kind == "classes" else list(target.names)
    return Dependence(
        feature=described.name, kind=described.kind, outputs=outputs, points=curve, special=codes, rows=len(rows)
    )


def set_feature(schema: Schema, x: Floats, feature: int, values: Floats | float) -> None:
    """Give rows these values of a feature, in place of any special code that they had."""
    x[:, feature] = values
    if code_feature := schema.code_feature(feature):
        x[:, code_feature] = np.where(np.isnan(values), np.nan, len(schema.features[feature].codes))


def _feature_index(model: Model, name: str) -> int:
    names = [feature.name for feature in model.schema.features]
    if (matched := Headers(names).find(name)) is None:
        detail = f"The model has no feature {quoted(name)}. Its features are {listed(names, 20)}."
        raise InputError.about("feature", detail)
    return names.index(matched)


def _grid(
    feature: Feature, column: Floats, shares: Floats, points: int, also: Floats | None
) -> list[tuple[float, float]]:
    """Up to `points` observed values with their shares: the commonest labels, or evenly spaced quantiles."""
    known = ~np.isnan(column)
    values, positions = np.unique(column[known], return_inverse=True)
    masses = np.bincount(positions, shares[known])
    if feature.kind == "category":
        commonest = np.argsort(-masses, kind="stable")[:points]
        values, masses = values[commonest], masses[commonest]
    elif len(values) > points:
        levels = (np.arange(points) + 0.5) / points
        quantiles = np.unique(np.quantile(values, levels, weights=masses, method="inverted_cdf"))
        nearest = np.searchsorted(quantiles[:-1] / 2 + quantiles[1:] / 2, values)
        values = quantiles if also is None else np.union1d(quantiles, also)
        masses = np.bincount(np.searchsorted(values, quantiles)[nearest], masses, len(values))
    grid = list(zip(values.tolist(), masses.tolist(), strict=True))
    return grid if known.all() else [*grid, (np.nan, float(shares[~known].sum()))]


def _display_value(feature: Feature, value: float) -> float | str | None:
    if np.isnan(value):
        return None
    if feature.levels:
        return feature.levels[int(value)]
    return wording.value_text(feature, value) if feature.kind == "date" else value
