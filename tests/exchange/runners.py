"""Run an export where it is meant to run, and compare it with the served answers."""

import math
import random
import sqlite3
from copy import copy
from datetime import datetime, timedelta

import psycopg
import pytest

from plaintree.exchange.python import to_python
from plaintree.exchange.sql import to_sql
from plaintree.model.node import NumericSplit, ObliqueSplit, read_nodes
from tests.support import answers


def _leaves(value):
    return [leaf for inner in value.values() for leaf in _leaves(inner)] if isinstance(value, dict) else [value]


def flat(model, answer):
    values = [*_leaves(answer["prediction"]), *_leaves(answer.get("probabilities", {}))]
    return [*values, *[answer["rule"]][: len(model.trees) == 1]]


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


class Python:
    def run(self, model, rows):
        exec(to_python(model, "m@1"), module := {})
        return [flat(model, module["predict"](row)) for row in rows]


class Database:
    def with_types(self, **types):
        other = copy(self)
        other.types = self.types | types
        return other

    def load(self, types, rows):
        self.connection.execute("DROP TABLE IF EXISTS data")
        self.connection.execute(f"CREATE TABLE data ({', '.join(f'{quoted(n)} {of}' for n, of in types.items())})")
        self.connection.cursor().executemany(f"INSERT INTO data VALUES ({', '.join([self.mark] * len(types))})", rows)

    def select(self, sql):
        cursor = self.connection.execute(sql)
        return [column[0] for column in cursor.description], [list(row) for row in cursor]

    def run(self, model, rows):
        types = {column.name: self.types[column.type] for column in model.schema.inputs()}
        self.load(types, [[row[name] for name in types] for row in rows])
        return self.select(to_sql(model, self.dialect, "m@1"))[1]


class SQLite(Database):
    dialect, mark, error = "sqlite", "?", sqlite3.Error

    def __init__(self):
        self.connection = sqlite3.connect(":memory:")
        label = "TEXT COLLATE NOCASE"
        self.types = {"number": "NUMERIC", "category": label, "ordinal": label, "boolean": "", "datetime": "TEXT"}


class PostgreSQL(Database):
    dialect, mark, error = "postgresql", "%s", psycopg.Error

    def __init__(self, url):
        options = "-c jit=off -c standard_conforming_strings=off -c TimeZone=Pacific/Auckland -c DateStyle=ISO,DMY"
        self.connection = psycopg.connect(url.replace("+psycopg", ""), autocommit=True, options=options)
        self.types = {"number": "float8", "category": "text", "ordinal": "text", "boolean": "bool"}
        self.types["datetime"] = "timestamp"


def assert_same(runner, model, rows):
    """Labels and rules must be equal, and numbers equal but for the last digits of `exp` and of long sums."""
    for row, exported, served in zip(rows, runner.run(model, rows), answers(model, rows), strict=True):
        assert exported == [close_to(value) for value in flat(model, served)], row


def close_to(value):
    return pytest.approx(value, rel=1e-12, abs=1e-15) if isinstance(value, float) else value


def edge_rows(model, count=150, seed=0):
    """Rows made of the model's own thresholds and bounds, their nearest floats, missing values and unseen labels."""
    rng, edges, sums = random.Random(seed), {}, []
    for node in (node for tree in model.trees for node in read_nodes(tree)):
        sums += [test for test in node.tests if isinstance(test, ObliqueSplit)]
        for test in node.tests:
            if isinstance(test, NumericSplit):
                edges.setdefault(model.schema.features[test.feature].column, []).append(test.threshold)
        for term in [*node.terms, *(term for test in node.tests for term in getattr(test, "terms", ()))]:
            found = [term.low, term.high, term.centre, rng.uniform(-50, 50)]
            edges.setdefault(model.schema.features[term.feature].column, []).extend(filter(math.isfinite, found))

    def cell(column):
        if column.type == "number":
            edge = rng.choice(edges.get(column.name, [1.0])) or 1e-9
            return rng.choice([edge, edge, math.nextafter(edge, math.inf), math.nextafter(edge, -math.inf), 1.3 * edge])
        if column.type == "datetime":
            moment = datetime(2024, 1, 1) + timedelta(hours=rng.randrange(9000), microseconds=-rng.randrange(2))
            return moment.isoformat()
        return rng.random() < 0.5 if column.type == "boolean" else rng.choice([*column.levels * 3, "never seen"])

    rows = []
    for index in range(count):
        gaps = [0, 0, 0.15, 0.5][index % 4] if index else 1
        rows.append({column.name: None if rng.random() < gaps else cell(column) for column in model.schema.columns})
        if sums and not gaps:
            _move_onto(model, rng.choice(sums), rows[-1])
    return rows


def _move_onto(model, test, row):
    """Put the row on the boundary of a linear test of numbers, where the order of the arithmetic decides."""
    features = [model.schema.features[term.feature] for term in test.terms]
    if all(feature.kind == "number" for feature in features) and test.terms[0].coefficients[0]:
        rest = sum(t.coefficients[0] * row[f.column] for t, f in zip(test.terms[1:], features[1:], strict=True))
        row[features[0].column] = (test.threshold - rest) / test.terms[0].coefficients[0]
