"""Builds a query as a chain of common table expressions, each computing columns from the previous one's.

Databases bound how deep an expression is, how many arguments a function has and how many columns a step has.
The helpers here stay within those bounds. Working columns start with an underscore; all other names are quoted.
"""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from plaintree.exchange.dialects import Dialect

BATCH_SIZE = 100
"""The most arguments of a function, addends of a sum, or trees or nodes that one step works on."""
MAX_STEPS = 400

_TEXT_OR_NAME = re.compile(r"""(?:'[^']*')+|(?:"[^"]*")+|\b_\w+""")

Item = TypeVar("Item")


def batches(items: Sequence[Item], size: int = BATCH_SIZE) -> Iterator[Sequence[Item]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def call(function: str, arguments: Sequence[str]) -> str:
    """For a function such as COALESCE, which may be applied in parts and does nothing to a lone argument."""
    if len(arguments) > BATCH_SIZE:
        return call(function, [call(function, part) for part in batches(arguments)])
    return f"{function}({', '.join(arguments)})" if len(arguments) > 1 else arguments[0]


def lookup(key: str, values: Mapping[int, str], otherwise: str | None = None) -> str:
    """CASE tries its branches one by one, so a long one is nested, by ranges of keys."""
    ending = f" ELSE {otherwise} END" if otherwise else " END"

    def case_over(keys: Sequence[int]) -> str:
        return f"CASE {key} " + " ".join(f"WHEN {k} THEN {values[k]}" for k in keys) + ending

    key_ranges = list(batches(sorted(values), max(32, math.isqrt(len(values)))))
    if len(key_ranges) == 1:
        return case_over(key_ranges[0])
    return "CASE" + "".join(f"\n      WHEN {key} <= {keys[-1]} THEN {case_over(keys)}" for keys in key_ranges) + ending


class UniqueNames:
    """Gives each column a name that the database can hold and can tell from the others."""

    def __init__(self, dialect: Dialect, reserved: Iterable[str] = ()) -> None:
        self._dialect = dialect
        self._taken = {name.encode() for name in reserved}

    def claim(self, wanted: str) -> str:
        encoded, max_bytes, count = (wanted.replace("\0", "") or "unnamed").encode(), self._dialect.max_name_bytes, 1
        while True:
            suffix = f"_{count}" if count > 1 else ""
            name = encoded[: max_bytes and max_bytes - len(suffix)].decode(errors="ignore") + suffix
            key = name.encode() if self._dialect.names_have_case else name.encode().lower()
            if key not in self._taken:
                self._taken.add(key)
                return name
            count += 1


class Query:
    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self._steps: list[Mapping[str, str]] = []

    def step(self, columns: Mapping[str, str]) -> list[str]:
        """Compute these columns, and return their names. Earlier ones stay for as long as something reads them."""
        if len(self._steps) == MAX_STEPS:
            raise self.dialect.refusal(f"its trees are so deep or many that they need over {MAX_STEPS} subqueries")
        self._steps.append(columns)
        return list(columns)

    def add_up(self, addends: dict[str, list[str]]) -> list[str]:
        """Sum each list from left to right into the column of its key, which then becomes the list's only item."""
        for start in range(0, max(map(len, addends.values())), BATCH_SIZE):
            parts = {name: [*[name][:start], *terms[start : start + BATCH_SIZE]] for name, terms in addends.items()}
            self.step({name: "\n      + ".join(part) for name, part in parts.items() if part != [name] or not start})
        addends |= {name: [name] for name in addends}
        return list(addends)

    def select(self, columns: Mapping[str, str]) -> str:
        """The whole statement, with these columns as its result."""
        needed, steps = _referenced_columns(columns), []
        for step in reversed(self._steps):
            computed = {name: expression for name, expression in step.items() if name in needed}
            steps.append((needed - computed.keys(), computed))
            needed = steps[-1][0] | _referenced_columns(computed)
        source, subqueries = "data", []
        available: list[str] = []
        for index, (carried, computed) in enumerate(reversed(steps), 1):
            kept = [name for name in available if name in carried]
            listing = self._listing(kept, computed, "    ") if kept or computed else " 1"
            subqueries.append(f"  step_{index} AS (SELECT{listing}\n    FROM {source} {self.dialect.barrier})")
            source, available = f"step_{index}", [*kept, *computed]
        chain = ",\n".join(subqueries)
        return f"SELECT{self._listing([], columns, '  ')}\nFROM (WITH\n{chain}\n  SELECT * FROM {source}\n) AS scored\n"

    def _listing(self, kept: Sequence[str], computed: Mapping[str, str], margin: str) -> str:
        if len(kept) + len(computed) > self.dialect.max_columns:
            raise self.dialect.refusal(f"it needs more than {self.dialect.max_columns:,} columns at once")
        lines = [", ".join(kept)][: len(kept)] + [f"{expression} AS {name}" for name, expression in computed.items()]
        return ",".join(f"\n{margin}{line}" for line in lines)


def _referenced_columns(columns: Mapping[str, str]) -> set[str]:
    return {word for expression in columns.values() for word in _TEXT_OR_NAME.findall(expression) if word[0] != "'"}
