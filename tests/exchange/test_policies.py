"""Exports with a policy decide as the service does."""

import random

import pytest

from plaintree.exchange.python import to_python
from plaintree.exchange.sql import to_sql
from tests.exchange.runners import SQLite, close_to
from tests.predict.support import ALLOW, decide, decider
from tests.support import fit_mixed, mixed_rows

ODD = 'O\'Hare "); DROP TABLE data; --\\ """ _x'
REVIEW, BLOCK = {"name": ODD}, {"name": "block"}
OVERRIDES = [
    {
        "name": ODD,
        "when": [{"field": ODD, "one_of": [ODD, "Gävle", "00123", 7.5], "if_missing": False}],
        "then": "block",
    },
    {"name": "known", "when": [{"field": "account", "one_of": ["aB", "07", 12]}], "then": "allow", "code": "K"},
    {
        "name": "flag",
        "when": [{"field": "flag", "one_of": [True]}, {"field": "sum", "above": 50}],
        "then": ODD,
        "or_sterner": True,
    },
    {"name": "no age", "when": [{"field": "age", "is_missing": True}, {"field": "sum", "below": 6}], "then": ODD},
    {"name": "aged", "when": [{"field": "age", "one_of": [30, "31"], "if_missing": False}], "then": "block"},
    {"name": "odd", "when": [{"field": "account", "none_of": ["x", "ab", "7"], "if_missing": True}], "then": ODD},
]
POLICIES = {
    "scores": {"bands": [ALLOW, REVIEW | {"capacity": 0.2}, BLOCK | {"min_score": 0.7}]},
    "costs": {
        "bands": [
            ALLOW,
            REVIEW | {"cost": 2, "catches": 0.8, "capacity": 0.2},
            BLOCK | {"false_alarm_cost": 90, "min_score": 0.6},
        ],
        "amount": "amount",
        "miss_cost": 1,
    },
    "overrides": {
        "bands": [ALLOW, REVIEW | {"cost": 5, "catches": 0.8}, BLOCK | {"false_alarm_cost": 90}],
        "amount": "sum",
        "overrides": OVERRIDES,
        "reason_codes": {"age": "R1", "size": "R1"},
        "wording": {"R1": ODD, "K": "Welcome."},
    },
}
FIELDS = {
    ODD: ("category", [ODD, "GÄVLE", "gävle", " 123", "7.50", None, "", *["other", "1230"] * 12]),
    "account": ("category", ["aB", "07", "12.0", "AB", None, *["x", "ab", "7"] * 6]),
    "flag": ("boolean", [True, False, False]),
    "sum": ("number", [5, 20, 50, 50.01, 400]),
}


def rows_to_decide():
    rng = random.Random(0)
    rows = [row for row in mixed_rows(300, 1) if row["amount"] is not None]
    return [row | {name: rng.choice(cells) for name, (_, cells) in FIELDS.items()} for row in rows]


@pytest.fixture(scope="module", params=[("cart", {"cp": 0.005}), ("boosting", {"n_trees": 30})], ids=lambda p: p[0])
def model(request):
    return fit_mixed(mixed_rows(400, 0), "late", algorithm=request.param[0], params=request.param[1])


def run_sql(database, deciding, rows):
    kinds = {c.name: c.type for c in deciding.model.schema.columns} | {name: kind for name, (kind, _) in FIELDS.items()}
    database.load(
        {name: database.types[kind] for name, kind in kinds.items()}, [[row[n] for n in kinds] for row in rows]
    )
    names, values = database.select(to_sql(deciding.model, database.dialect, "m@1", decider=deciding))
    return [dict(zip(names, row, strict=True)) for row in values]


def python_predict(deciding):
    exec(to_python(deciding.model, "m@1", deciding), module := {})
    return module["predict"]


def decision(answer):
    return answer["decision"], close_to(answer["score"]), answer.get("override")


@pytest.mark.parametrize("policy", POLICIES.values(), ids=POLICIES)
def test_sql_decides_as_the_service_does(database, model, policy):
    served = decide(model, policy, rows := rows_to_decide())
    assert list(map(decision, run_sql(database, decider(model, policy), rows))) == list(map(decision, served))
    assert len({answer["decision"] for answer in served}) == 3
    assert len({answer.get("override") for answer in served}) == 1 + len(policy.get("overrides", ()))


@pytest.mark.parametrize("policy", POLICIES.values(), ids=POLICIES)
def test_python_gives_the_services_decisions_and_reason_codes(model, policy):
    predict, rows = python_predict(decider(model, policy)), rows_to_decide()[:120]
    for row, served in zip(rows, decide(model, policy, rows), strict=True):
        assert decision(exported := predict(row)) == decision(served)
        for reason in served["reason_codes"]:
            del reason["text"]
        assert exported["reason_codes"] == [
            of | {"effect": pytest.approx(of["effect"])} for of in served["reason_codes"]
        ]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ({"flag": None}, "cannot be decided"),
        ({"sum": None}, "is missing|be missing"),
        ({"account": "4.1E+18"}, "last digits"),
        ({"account": "4.1E18"}, "last digits"),
        ({"account": "4E+18"}, "last digits"),
    ],
)
def test_a_row_that_the_service_refuses_fails_in_an_export(database, model, cells, cause):
    deciding = decider(model, POLICIES["overrides"])
    row = rows_to_decide()[0] | {ODD: "other", "account": "x", "sum": 400, "flag": False, "age": 50} | cells
    assert "error" in decide(model, POLICIES["overrides"], [row], skip_errors=True)[0]
    with pytest.raises(database.error, match=cause):
        run_sql(database, deciding, [row])
    with pytest.raises(ValueError, match=cause):
        python_predict(deciding)(row)


@pytest.mark.parametrize("then", ["block", "allow"])
def test_spaces_and_unicode_forms_count_in_an_export_as_in_the_service(database, model, then):
    entries = ["KP", "São Tomé", "4111 1111", "AB-1", "O'Hare"]
    same = ["KP\u200b", "\ufeffKP", "KP\u3000", "São\xa0Tomé", "Sa\u0303o Tome\u0301"]
    alike = [
        "SÃO  TOMÉ",
        "SA\u0303O TOME\u0301",
        "41111111",
        "04111-1111",
        "4 111\u202f1111",
        "ab\u20131",
        "O\u2019Hare",
    ]
    rule = {"name": "listed", "when": [{"field": "account", "one_of": entries}], "then": then}
    policy = POLICIES["scores"] | {"overrides": [rule]}
    rows = [rows_to_decide()[0] | {"account": account} for account in [*same, *alike, "KPX", "e.ee"]]
    expected = ["listed"] * len(same) + ["listed" if then == "block" else None] * len(alike) + [None] * 2
    deciding = decider(model, policy)
    for answers in (
        decide(model, policy, rows),
        run_sql(database, deciding, rows),
        map(python_predict(deciding), rows),
    ):
        assert [answer["override"] for answer in answers] == expected


def test_a_list_of_100_000_entries_exports():
    model = fit_mixed(mixed_rows(100, 0), "late")
    rule = {
        "name": "stolen",
        "when": [{"field": "account", "one_of": [f"c{i}" for i in range(100_000)]}],
        "then": "block",
    }
    deciding = decider(model, POLICIES["scores"] | {"overrides": [rule]})
    rows = [rows_to_decide()[0] | {"account": account} for account in ("C99999", "c100000")]
    for exported in (run_sql(SQLite(), deciding, rows), map(python_predict(deciding), rows)):
        assert [answer["override"] for answer in exported] == ["stolen", None]
