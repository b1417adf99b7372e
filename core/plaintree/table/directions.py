"""The directions that a user states in `monotone`, as a sign for each feature."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np

from plaintree.errors import InputError, Notice
from plaintree.table.cells import Headers, listed, quoted
from plaintree.table.dataset import Dataset
from plaintree.table.schema import Schema

Direction: TypeAlias = Literal["increasing", "decreasing"]


def with_directions(dataset: Dataset, directions: Mapping[str, Direction], positive: int | None) -> Dataset:
    """Set `Dataset.monotone`, and blank the features through which a column could move the answer the other way."""
    schema, target = dataset.schema, dataset.schema.target
    if len(target.names) > 1 or target.n_outputs != (1 if target.kind == "numbers" else 2):
        raise InputError.about("monotone", "`monotone` applies only to one number, or to two classes. Remove it.")
    signs, whole_columns = np.zeros(len(schema.features), np.int64), []
    for name, direction in directions.items():
        feature, is_column = _find_feature(schema, name)
        if signs[feature]:
            raise InputError.about("monotone", f"`monotone` names {quoted(name)} more than once. Name it once.")
        signs[feature] = (1 if direction == "increasing" else -1) * (-1 if positive == 0 else 1)
        whole_columns += [schema.origins[feature][0]] * is_column
    inputs = {source.name for column in whole_columns for source in column.inputs if source.type == "datetime"}
    stated = {column.name for column in whole_columns}
    tied = [
        feature
        for feature, (column, _) in enumerate(schema.origins)
        if not (signs[feature] or schema.features[feature].holds_codes)
        and (
            inputs & {source.name for source in column.inputs}
            or (column.history and stated & {column.history.time.name, column.history.by})
        )
    ]
    notices = dataset.notices
    if tied:
        message = (
            f"Left out {listed([schema.features[feature].name for feature in tied])}, which would move with a column "
            "in `monotone` and could take the answer the other way."
        )
        notices += (Notice(code="monotone_left_out", message=message),)
    return replace(dataset.blanked(tied), monotone=signs, notices=notices)


def _find_feature(schema: Schema, name: str) -> tuple[int, bool]:
    """The feature that holds the order of a column or of a datetime's part, and whether `name` is a whole column."""
    columns, features = [column.name for column in schema.columns], [feature.name for feature in schema.features]
    if (found := Headers(dict.fromkeys([*columns, *features])).find(name)) is None:
        detail = f"`monotone` names {quoted(name)}, which is not a feature. The features are {listed(columns, 20)}."
        raise InputError.about("monotone", detail)
    if found in features:
        index = features.index(found)
    else:  # A datetime is ordered by its date, and a time of day by its hour.
        parts = {part: index for index, (column, part) in enumerate(schema.origins) if column.name == found}
        index = parts.get("date", next(iter(parts.values())))
    if schema.features[index].kind == "category" and schema.origins[index][0].type != "boolean":
        detail = (
            f"`monotone` names {quoted(schema.features[index].name)}, whose labels have no order. "
            "For a column of labels, list them from lowest to highest as its `levels` in `columns`."
        )
        raise InputError.about("monotone", detail)
    return index, found in columns
