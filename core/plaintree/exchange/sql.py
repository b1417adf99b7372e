"""Exports a model as one SELECT over a table called `data`."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, assert_never

import numpy as np

from plaintree.errors import InputError
from plaintree.exchange.dialects import DIALECTS, Dialect, identifier
from plaintree.exchange.quantiles import ExportedQuantiles, exported_quantiles
from plaintree.exchange.query import Query, UniqueNames, batches, call
from plaintree.exchange.sql_policy import decision_columns, decision_fields, policy_inputs
from plaintree.exchange.sql_trees import Expressions, TreeSql, descend
from plaintree.explain.answers import outcome_columns, outcome_names
from plaintree.explain.wording import history_text
from plaintree.model.links import TIE
from plaintree.model.model import SELECTION_LOSS, Model
from plaintree.model.tree import Tree
from plaintree.predict.policy import Decider
from plaintree.table.schema import Label, label_text, shared_type

MAX_CONSTANTS = 200_000
"""The time that a database takes to prepare a query grows faster than the query."""
LOWEST_EXPONENT = -700
"""PostgreSQL raises an error where a result would round to 0, so a probability under 1e-304 is given as 0."""


def to_sql(
    model: Model,
    dialect_name: str,
    title: str,
    keep: Sequence[str] = (),
    decider: Decider | None = None,
    quantiles: Sequence[float] = (),
) -> str:
    """`keep` names columns of `data`, such as a key, to return before the answers."""
    dialect, spread = DIALECTS[dialect_name], exported_quantiles(model, quantiles)
    trees = [*model.trees, *([*spread.uncertainty.scorers, spread.regions] if spread else ())]
    if sum(tree.values[tree.is_leaf].size + len(tree.named_features) for tree in trees) > MAX_CONSTANTS:
        raise dialect.refusal(f"its trees hold more than {MAX_CONSTANTS:,} tests and values")
    input_names, output_names, query = UniqueNames(dialect), UniqueNames(dialect), Query(dialect)
    schema, used = (decider.schema, decider.features) if decider else (model.schema, model.used_features)
    used = model.interval_features if spread else used
    read = decider.columns if decider else [column.name for column in schema.inputs(used)]
    inputs = {name: input_names.claim(name) for name in read}
    fields = [*outcome_names(schema.target), *["rule"][: len(model.trees) == 1]]
    fields += [f"quantile_{key}" for key in spread.keys] if spread else []
    outputs = {name: output_names.claim(name) for name in [*fields, *(decision_fields(decider) if decider else ())]}
    if any(not name or "\0" in name for name in keep):
        raise InputError.about("keep", "`keep` must name a column of the table, such as its key.")
    kept = {identifier(output_names.claim(name)): f"_keep{index}" for index, name in enumerate(keep)}

    # Unqualified, the quoted name of an absent column would be text to SQLite.
    sources = {name: f"data.{identifier(column)}" for name, column in inputs.items()}
    expressions = Expressions(schema, used, dialect, sources)
    first = {f"_keep{i}": f"data.{identifier(name)}" for i, name in enumerate(keep)} | expressions.inputs
    if decider:
        first |= policy_inputs(decider, dialect, sources, dict(zip(used, expressions.inputs.values(), strict=True)))
    query.step(first)
    answers = _output_columns(model, query, expressions)
    if spread:
        answers += _quantile_columns(spread, query, expressions, answers[0])
    if decider:
        answers += decision_columns(decider, query, answers[1 + decider.positive])
    result = kept | {identifier(name): answer for name, answer in zip(outputs.values(), answers, strict=True)}
    return _comment(model, dialect, title, inputs, outputs) + query.select(result)


def _comment(model: Model, dialect: Dialect, title: str, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> str:
    """The query's header. Names are written as JSON, so that no line break in one can end the comment."""
    lines = [
        f"Plaintree model {json.dumps(title)}, for {dialect.title}. It gives one row for each row of the table data.",
        "The input must be clean and typed: numbers as numbers, labels spelt as in the model's schema, datetimes in",
        "the model's zone, and NULL for a missing value. An unknown label counts as missing.",
        *dialect.notes,
        "To return a key beside the answers, export with keep=NAME. The columns that are read:",
    ]
    for column in model.schema.inputs():
        if (name := inputs.get(column.name)) is not None:
            zone = f" in {json.dumps(column.time_zone)}" if column.time_zone else ""
            meant = f", holding {json.dumps(column.name)}" if name != column.name else ""
            lines.append(f"  {json.dumps(name)}: {column.type}{zone}{meant}")
            if column.history:
                lines.append(f"    Work it out first: {json.dumps(history_text(column.name, column.history))}")
    own = {column.name for column in model.schema.inputs()}
    lines += [
        f"  {json.dumps(name)}: the policy's {json.dumps(field)}" for field, name in inputs.items() if field not in own
    ]
    lines += [
        f"The result has {json.dumps(field)} as {json.dumps(name)}." for field, name in outputs.items() if field != name
    ]
    return "".join(f"-- {line}\n" for line in lines)


def _output_columns(model: Model, query: Query, expressions: Expressions) -> list[str]:
    """An expression for each of `outcome_names`, then a single tree's rule."""
    names = [""] if len(model.trees) == 1 else [f"_{index}" for index in range(len(model.trees))]
    trees = [TreeSql(tree, name, query, expressions) for tree, name in zip(model.trees, names, strict=True)]
    if len(trees) > 1:
        return _decided(model, query, _linked(model, query, _combined(model, query, trees)))
    if not trees[0].is_fractional and not model.has_formulas:
        descend(query, trees)
        return [*map(trees[0].by_rule, _constant_outputs(model, query.dialect)), trees[0].rule]
    scores = _combined(model, query, trees)
    if trees[0].is_fractional:
        descend(query, trees)
    return [*_decided(model, query, _linked(model, query, scores)), trees[0].rule]


def _quantile_columns(spread: ExportedQuantiles, query: Query, expressions: Expressions, prediction: str) -> list[str]:
    uncertainty, dialect = spread.uncertainty, query.dialect
    further = query.step({"_prediction": prediction})
    if trees := uncertainty.scorers:
        members = [(TreeSql(tree, f"_scorer{i}", query, expressions), tree, 1.0) for i, tree in enumerate(trees)]
        further += _summed(query, members, [f"_likeness{k}" for k in range(spread.n_scores)])
    expressions.add_features(further)
    descend(query, [regions := TreeSql(spread.regions, "_region", query, expressions)])
    columns = [regions.by_rule(list(map(dialect.number, values))) for values in spread.regions.values.T]
    if uncertainty.relative:
        columns = [f"{column} + _prediction" for column in columns]
    if uncertainty.never_negative:
        columns = [f"{dialect.greatest}({column}, {dialect.number(0)})" for column in columns]
    return columns


def _constant_outputs(model: Model, dialect: Dialect) -> list[list[str]]:
    """For each field, its value at each node."""
    target, columns = model.schema.target, []
    outputs = model.linked(model.only_tree.values)
    outputs = outputs if model.bounds is None else outputs.clip(*model.bounds.T)
    for index, values in enumerate(outcome_columns(target, outputs, model.decide(outputs)).values()):
        if index < len(target.classes):
            spelling = dict(zip(target.classes[index], _labels(target.classes[index], dialect), strict=True))
            columns.append([spelling[value] for value in values])
        else:
            columns.append([dialect.number(value) for value in values])
    return columns


def _summed(query: Query, members: Sequence[tuple[TreeSql, Tree, float]], names: Sequence[str]) -> list[str]:
    """Add up weighted trees into a column for each output."""
    addends = {name: [query.dialect.number(0)] for name in names}
    for batch in batches(members):
        descend(query, [sql for sql, _, _ in batch if not sql.is_fractional])
        for sql, tree, weight in batch:
            sql.add_outputs(tree.values, weight, addends)
        query.add_up(addends)
    return list(addends)


def _combined(model: Model, query: Query, trees: Sequence[TreeSql]) -> list[str]:
    dialect, outputs = query.dialect, range(model.schema.target.n_outputs)
    zero, members = dialect.number(0), list(zip(trees, model.trees, model.tree_weights, strict=True))
    if model.combine == "sum":
        return _summed(query, members, [f"_score{k}" for k in outputs])

    descend(query, [sql for sql in trees if not sql.is_fractional])
    selecting, per_tree = model.combine == "selection", []
    for index, (sql, tree, _) in enumerate(members):
        values = np.column_stack([tree.values, tree.statistics[SELECTION_LOSS]]) if selecting else tree.values
        per_tree.append({f"_tree{index}_{k}": [zero] for k in range(values.shape[1])})
        sql.add_outputs(values, 1, per_tree[-1])
    query.add_up({name: columns for addends in per_tree for name, columns in addends.items()})
    votes = list(zip(*per_tree, strict=True))
    match model.combine:
        case "minimum" | "maximum":
            extreme = dialect.least if model.combine == "minimum" else dialect.greatest
            scores = [call(extreme, columns) for columns in votes]
        case "median":
            middle = f"ORDER BY 1 LIMIT {2 - len(trees) % 2} OFFSET {(len(trees) - 1) // 2}"
            heading = f"SELECT {zero} AS vote WHERE {dialect.false} UNION ALL"  # SQLite cannot name VALUES' columns.
            listings = [f"SELECT vote FROM ({heading} VALUES ({'), ('.join(columns)})) AS votes" for columns in votes]
            scores = [f"(SELECT avg(vote) FROM ({listing} {middle}) AS middle)" for listing in listings]
        case "selection":
            losses = votes.pop()
            query.step({"_best": call(dialect.least, losses)})
            scores = [_first([f"{loss} = _best" for loss in losses], columns) for columns in votes]
        case _:
            assert_never(model.combine)
    return query.step({f"_score{k}": score for k, score in enumerate(scores)})


def _linked(model: Model, query: Query, scores: list[str]) -> list[str]:
    dialect = query.dialect
    match model.link:
        case "identity":
            return _held(model, query, scores)
        case "exp":
            low, high = (dialect.number(sign * LOWEST_EXPONENT) for sign in (1, -1))
            query.step({score: f"exp({dialect.least}({dialect.greatest}({score}, {low}), {high}))" for score in scores})
            return _held(model, query, scores)
        case "softmax":
            query.step({"_top": call(dialect.greatest, scores)})
            exponential = "CASE WHEN {0} - _top < {1} THEN 0 ELSE exp({0} - _top) END"
            query.step({score: exponential.format(score, LOWEST_EXPONENT) for score in scores})
        case "normalize":
            pass
        case _:
            assert_never(model.link)
    query.add_up({"_total": scores})
    even = dialect.number(1 / len(scores))
    return query.step({score: f"CASE WHEN _total > 0 THEN {score} / _total ELSE {even} END" for score in scores})


def _held(model: Model, query: Query, outputs: list[str]) -> list[str]:
    if model.bounds is None:
        return outputs
    least, greatest, number = query.dialect.least, query.dialect.greatest, query.dialect.number
    pairs = zip(outputs, model.bounds.tolist(), strict=True)
    return query.step(
        {name: f"{least}({greatest}({name}, {number(low)}), {number(high)})" for name, (low, high) in pairs}
    )


def _decided(model: Model, query: Query, outputs: list[str]) -> list[str]:
    dialect, target = query.dialect, model.schema.target
    labels = [_labels(classes, dialect) for classes in target.classes]
    if target.kind == "numbers":
        return outputs
    if target.kind == "flags":
        flags = [f"CASE WHEN {p} > 0.5 THEN {yes} ELSE {no} END" for p, (no, yes) in zip(outputs, labels, strict=True)]
        return [*flags, *(share for p in outputs for share in (f"1 - {p}", p))]
    losses = [f"-{p}" for p in outputs]
    if model.costs is not None:
        products = [[f"{p} * {dialect.number(c)}" for p, c in zip(outputs, row, strict=True)] for row in model.costs.T]
        losses = query.add_up({f"_cost{k}": terms for k, terms in enumerate(products)})
    query.step({"_best": call(dialect.least, losses)})
    # The CASE spares PostgreSQL an underflow.
    query.step({"_best": f"_best + CASE WHEN abs(_best) > 1e-290 THEN {dialect.number(TIE)} * abs(_best) ELSE 0 END"})
    return [_first([f"{loss} <= _best" for loss in losses], labels[0]), *outputs]


def _first(conditions: Sequence[str], values: Sequence[str]) -> str:
    return f"CASE {' '.join(f'WHEN {when} THEN {value}' for when, value in zip(conditions, values, strict=True))} END"


def _labels(labels: Sequence[Label], dialect: Dialect) -> list[str]:
    spellings: dict[type, Callable[[Any], str]] = {
        bool: lambda label: dialect.true if label else dialect.false,
        int: str,
        float: dialect.number,
        str: lambda label: dialect.text(label_text(label)),
    }
    return list(map(spellings[shared_type(labels)], labels))
