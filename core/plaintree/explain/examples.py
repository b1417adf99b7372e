"""Cases to try a model on: one that is made up from its page, and some rows of its training table."""

from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from plaintree.arrays import Floats
from plaintree.explain.answers import Outcome, Sum, outcomes
from plaintree.explain.dependence import set_feature
from plaintree.explain.lines import PageView
from plaintree.explain.reasons import PageReasons
from plaintree.model.layout import DIFFERENCE, FRACTIONAL, RATIO
from plaintree.model.model import Model
from plaintree.model.page import Line
from plaintree.table.history import Earlier, HistoryColumns
from plaintree.table.schema import Label
from plaintree.table.table import Table
from plaintree.table.targets import encode_target

N_UNUSUAL = 3
"""The made-up case is typical in all but so many lines."""
N_ROWS = 20
_LARGEST_LOG_ODDS = 3


class WorkedExample(Outcome):
    rule: int
    sum: Sum


class ExampleRow(BaseModel):
    row: dict[str, Any] = Field(
        description="The cells that the model could use, its history columns and a duration's start."
    )
    actual: list[Label] = Field(description="What happened, for each target.")


class ExampleListing(BaseModel):
    examples: list[ExampleRow]


def worked_example(view: PageView) -> WorkedExample | None:
    """A column that only the rules read stays missing, so the case follows the rule that takes such rows."""
    model, lines = view.model, view.page.lines
    if not lines:
        return None
    x = np.full((1, len(model.schema.features)), np.nan)
    for slot, line in sorted(enumerate(lines), key=lambda pair: bool(pair[1].subject.operator)):
        _set_line(model, x, line, _value(view, line, slot < N_UNUSUAL))
    if (leaf := model.only_tree.leaves(x)[0]) == FRACTIONAL:
        return None
    scores = [view.page.starts[leaf], *(line.scores(model.schema, x)[0] for line in lines)]
    numbers = view.shown(np.array([*scores, np.sum(scores, axis=0)])).tolist()
    worked = Sum.model_validate(PageReasons(model).sum_of(x[0], numbers))
    return WorkedExample(rule=model.only_tree.rule_ids[leaf], sum=worked, **outcomes(model, model.outputs(x))[0])


def _value(view: PageView, line: Line, is_unusual: bool) -> float:
    """The value with the least amount; or a label with a large one, or a number on the way to one."""
    if not len(line.knots):
        ranked = sorted(line.groups, key=lambda group: np.abs(group.amounts).max())
        return ranked[-is_unusual].codes[0]
    sizes = np.abs(line.amounts).max(axis=1)
    usual = int(sizes.argmin())
    if not is_unusual or len(sizes) == 1:
        return float(line.knots[usual])
    beside = usual + (1 if sizes.argmax() > usual or not usual else -1)
    has_whole_knots = not (line.knots % 1).any()  # The column may well hold years or counts.
    if has_whole_knots and abs(line.knots[beside] - line.knots[usual]) == 1:
        return float(line.knots[beside])
    is_steep = view.combine == "points" and sizes[beside] / 2 > _LARGEST_LOG_ODDS
    value = line.knots[usual] + (line.knots[beside] - line.knots[usual]) * (0.1 if is_steep else 0.5)
    is_whole = view.model.schema.features[line.subject.feature].kind != "number" and not line.subject.operator
    return float(np.ceil(value) if is_whole or has_whole_knots else f"{value:.12g}")


def _set_line(model: Model, x: Floats, line: Line, value: float) -> None:
    """A line of two columns gets its value only if other lines have not settled both."""
    first, operator, second = line.subject
    if not operator:
        set_feature(model.schema, x, first, value)
        return
    if np.isnan(x[0, [first, second]]).all():
        set_feature(model.schema, x, second, 1)
    one, other = x[0, [first, second]]
    with np.errstate(all="ignore"):
        if np.isnan(one):
            solved = {RATIO: value * other, DIFFERENCE: value + other}.get(operator, value / other)
        else:
            solved = {RATIO: one / value, DIFFERENCE: one - value}.get(operator, value / one)
    if np.isnan(one + other) and np.isfinite(solved):
        set_feature(model.schema, x, first if np.isnan(one) else second, solved)


def example_rows(model: Model, table: Table) -> ExampleListing:
    """Rows from all over a labelled table. The classes take turns, so that a rare one is among them."""
    schema, target = model.schema, model.schema.target
    table = HistoryColumns(schema.histories(range(len(schema.features)))).complete(table, Earlier(own=True)).rows
    y, _ = encode_target(schema, table)
    rows = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(y).any(axis=1)))
    if target.classes:
        turns = np.empty(len(rows))
        for code in np.unique(codes := y[rows, 0]):
            turns[codes == code] = np.arange(np.count_nonzero(codes == code))
        rows = rows[np.argsort(turns, kind="stable")]
    rows = rows[:N_ROWS]
    wanted = [*schema.inputs(), *([between.start] if (between := schema.target_duration) else [])]
    names = [column.name for column in wanted if column.name in table.columns]
    records = Table({name: table.columns[name].gather(rows) for name in names}).head(N_ROWS)
    actuals = y[rows].tolist()
    if target.classes:
        actuals = [[labels[int(code)] for labels, code in zip(target.classes, own, strict=True)] for own in actuals]
    return ExampleListing(
        examples=[ExampleRow(row=row, actual=own) for row, own in zip(records, actuals, strict=False)]
    )
