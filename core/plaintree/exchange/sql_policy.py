"""Translates a policy to SQL. Where the service would refuse a row, the query fails, so that none passes undecided."""

import math
import string
import unicodedata
from collections.abc import Mapping

from plaintree.exchange.dialects import Dialect
from plaintree.exchange.query import Query
from plaintree.predict.overrides import Input, Test, list_keys, undecided
from plaintree.predict.policy import LARGEST_COST, Decider

_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_SPACES = " \t\r\n\v\f\x85\u2028\u2029\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_REPLACED = {
    "exact": {"\ufeff": "", "\u200b": "", "\xa0": " ", "\u202f": " "},
    "loose": dict.fromkeys("\ufeff\u200b\xa0\u202f\u2009\u3000\t ", "") | {"\u2019": "'", "\u2013": "-"},
}
"""As `list_key` does."""


def decision_fields(decider: Decider) -> list[str]:
    return ["decision", "score", *["override"] * bool(decider.policy.overrides)]


def policy_inputs(
    decider: Decider, dialect: Dialect, sources: Mapping[str, str], features: Mapping[int, str]
) -> dict[str, str]:
    """The columns that the first step must compute. `features` has the expression for each that the policy reads."""
    columns = {} if decider.amount is None else {"_amount": features[decider.amount]}
    for at, (column, form, is_number, feature) in enumerate(decider.matcher.inputs):
        cell = sources[column.name] if feature is None else features[feature]
        cell = dialect.read_number(cell) if is_number and feature is None else cell
        if form != "number":
            cell = f"{dialect.read_label(f'({cell})')} COLLATE {dialect.exact_collation}"
            for old, new in () if is_number else _REPLACED[form].items():
                cell = f"replace({cell}, {dialect.text(old)}, {dialect.text(new)})"
            cell = f"trim({cell}, {dialect.text(_SPACES)})"
            cell = f"NULLIF({f'lower({cell})' if form == 'loose' else cell}, '')"
        columns[f"_field{at}"] = cell
    return columns


def decision_columns(decider: Decider, query: Query, score: str) -> list[str]:
    """An expression for each of `decision_fields`."""
    dialect, matcher, overrides = query.dialect, decider.matcher, decider.policy.overrides
    keys = {f"_field{at}": _key(f"_field{at}", entry, dialect) for at, entry in enumerate(matcher.inputs)}
    query.step({"_chance": score} | keys)
    band = _band(decider, query)
    if not overrides:
        return [band, "_chance"]
    cases = []
    for index, (override, tests) in enumerate(zip(overrides, matcher.tests, strict=True)):
        # Each test is written once, since its list may be long. NULL is for a value that is missing and matters.
        holds = " AND ".join(_holds(test, matcher.inputs[test.input], dialect) for test in tests)
        names = " or ".join(dict.fromkeys(test.condition.field for test in tests if test.if_missing is None))
        error = dialect.error(f"{names}: {undecided(override)}", "_chance")
        cases.append(f"CASE {holds} WHEN {dialect.true} THEN {index} WHEN {dialect.false} THEN NULL ELSE {error} END")
    query.step({"_override": "COALESCE(" + ",\n      ".join([*cases, "-1"]) + ")", "_scored": band})
    yielding = [
        f"_override = {index} AND _scored IN ({', '.join(map(dialect.text, sterner))})"
        for index, override in enumerate(overrides)
        if (sterner := decider.policy.overruling_bands(override))
    ]
    if yielding:
        query.step({"_override": f"CASE WHEN {' OR '.join(yielding)} THEN -1 ELSE _override END"})
    bands, names = (
        " ".join(
            f"WHEN {index} THEN {dialect.text(getattr(override, part))}" for index, override in enumerate(overrides)
        )
        for part in ("then", "name")
    )
    return [f"CASE _override {bands} ELSE _scored END", "_chance", f"CASE _override {names} END"]


def _key(text: str, entry: Input, dialect: Dialect) -> str:
    """As `list_key`."""
    if entry.form == "number":
        return text
    n_points = f"length({text}) - length(replace({text}, '.', ''))"
    is_decimal = f"ltrim(ltrim({text}, '-+'), '0123456789.') = '' AND {n_points} < 2"
    number = f"CASE WHEN {n_points} = 1 THEN rtrim(rtrim({text}, '0'), '.') ELSE {text} END"
    number = f"ltrim({number}, '+0')" if entry.form == "loose" else number
    dashed = (
        f"WHEN ltrim({text}, '0123456789-') = '' AND substr({text}, 1, 1) <> '-' "
        f"THEN COALESCE(NULLIF(ltrim(replace({text}, '-', ''), '0'), ''), '0') "
    )
    is_rounded = (
        f"(lower({text}) LIKE '_.%e_%' OR lower({text}) LIKE '_e+_%') AND substr({text}, 1, 1) BETWEEN '0' AND '9' "
        f"AND ltrim({text}, '0123456789.eE+') = ''"
    )
    error = dialect.error(f"{entry.column.name}: a number has lost its last digits; store it as text", text)
    return (
        f"CASE WHEN {is_decimal} THEN COALESCE(NULLIF({number}, ''), '0') {dashed if entry.form == 'loose' else ''}"
        f"WHEN {is_rounded} THEN CAST({error} AS TEXT) ELSE {text} END"
    )


def _holds(test: Test, entry: Input, dialect: Dialect) -> str:
    value, condition = f"_field{test.input}", test.condition
    if condition.is_missing is not None:
        return f"({value} IS {'' if condition.is_missing else 'NOT '}NULL)"
    if condition.entries:
        keys = test.keys
        if entry.form == "loose":  # A database lowers only ASCII letters, so the others are listed in each case.
            others = [text for text in condition.entries if isinstance(text, str) and not text.isascii()]
            spelt = (spell(text) for text in others for spell in (str, str.lower, str.upper, str.title))
            keys |= list_keys(spelt, loose=False)
        keys |= {unicodedata.normalize("NFD", key) for key in keys}
        if entry.form == "loose":
            changes = _ASCII_LOWER | str.maketrans(_REPLACED["loose"])
            keys = frozenset(key.translate(changes) for key in keys)
        holds = f"{value} {'IN' if condition.one_of else 'NOT IN'} ({', '.join(map(dialect.text, sorted(keys)))})"
    else:
        signs = {"above": ">", "at_least": ">=", "below": "<", "at_most": "<="}
        holds = " AND ".join(f"{value} {signs[name]} {dialect.number(end)}" for name, end in condition.limits.items())
    if test.if_missing is None:
        return f"({holds})"
    return f"COALESCE({holds}, {dialect.true if test.if_missing else dialect.false})"


def _band(decider: Decider, query: Query) -> str:
    """As `Banding.bands`."""
    dialect, banding, policy = query.dialect, decider.banding, decider.policy
    number, names = dialect.number, [dialect.text(name) for name in decider.names.bands]
    reachable = [(index, floor) for index, floor in enumerate(banding.floors.tolist()) if floor < math.inf]
    if not policy.by_costs:
        cases = [f"WHEN _chance >= {number(floor)} THEN {names[index]}" for index, floor in reachable[::-1]]
        return f"CASE {' '.join(cases)} END"
    amount = number(0)
    if decider.amount is not None:
        error = dialect.error(f"{policy.amount}: The policy weighs this amount, so it cannot be missing.", "_chance")
        amount = f"{dialect.least}({dialect.greatest}(COALESCE(_amount, {error}), {amount}), {number(LARGEST_COST)})"
    query.step({"_stake": f"_chance * ({number(policy.miss_cost or 0)} + {amount})"})
    costs, fixed = {}, banding.costs + banding.surcharges
    for index, floor in reachable:
        alarm, missed = number(banding.false_alarms[index]), number(banding.missed[index])
        cost = f"{number(fixed[index])} + (1 - _chance) * {alarm} + _stake * {missed}"
        costs[f"_band{index}"] = f"CASE WHEN _chance >= {number(floor)} THEN {cost} ELSE {number(1e300)} END"
    query.step(costs)
    least = f"{dialect.least}({', '.join(['_band0', *costs])})"
    return f"CASE {least} {' '.join(f'WHEN _band{index} THEN {names[index]}' for index, _ in reachable)} END"
