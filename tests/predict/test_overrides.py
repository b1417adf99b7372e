from datetime import datetime, timedelta

import pandas as pd
import pytest
from pydantic import ValidationError

from plaintree.errors import InputError
from plaintree.explain.preview import preview
from plaintree.files.read import read_file
from plaintree.fitted import FittedModel
from plaintree.predict.policy import Policy
from plaintree.table.options import ReadOptions
from plaintree.table.table import from_records
from tests.predict.support import ALLOW, decide, decider
from tests.support import fit_rows

BANDS = [ALLOW, {"name": "review", "min_score": 0.4}, {"name": "block", "min_score": 0.9}]


@pytest.fixture(scope="module")
def model():
    return fit_rows([{"x": x, "y": x >= 70} for x in range(100)])


def policy(*rules):
    overrides = [{"name": f"rule {i}", "when": list(when), "then": then} for i, (then, *when) in enumerate(rules, 1)]
    return {"bands": BANDS, "overrides": overrides}


def outcomes(model, policy, rows, **options):
    """Each row's decision or `error`, which must be the same for records and for a table."""
    as_records, as_table = (
        decide(model, policy, form, skip_errors=True, **options) for form in (rows, from_records(rows))
    )
    assert as_records == as_table
    return [answer.get("decision", "error") for answer in as_records]


TRIAGE = policy(
    ("block", {"field": "country", "one_of": ["KP", "IR"]}),
    ("allow", {"field": "account", "one_of": [7, "A-1"]}),
    ("review", {"field": "amount", "above": 1000}, {"field": "country", "none_of": ["NL"]}),
) | {"wording": {"rule 1": "We cannot serve this country."}}


def test_a_preview_says_when_a_capacity_holds_no_row(model):
    tight, roomy = ({"bands": [ALLOW, {"name": "review", "capacity": share}]} for share in (0.05, 0.5))
    codes = [[warning.code for warning in preview(decider(model, own)).warnings] for own in (tight, roomy)]
    assert ["empty_band" in found for found in codes] == [True, False]


def test_the_first_override_that_holds_decides_and_is_the_only_reason(model):
    cells = [("KP", 7, 5, 0), ("DE", 7, 5000, 99), ("DE", 8, 1000.01, 0), ("DE", 8, 1000, 0), ("NL", 8, 5000, 99)]
    found = decide(model, TRIAGE, [dict(zip(("country", "account", "amount", "x"), row, strict=True)) for row in cells])
    assert [(answer["decision"], answer["override"], answer["score"]) for answer in found] == [
        ("block", "rule 1", 0),
        ("allow", "rule 2", 1),
        ("review", "rule 3", 0),
        ("allow", None, 0),
        ("block", None, 1),
    ]
    assert found[0]["reason_codes"] == [
        {"code": "rule 1", "text": "country is listed", "effect": 0, "message": "We cannot serve this country."}
    ]
    assert [[reason["text"] for reason in answer["reason_codes"]] for answer in found[1:]] == [
        ["account is listed"],
        ["amount is above 1000 and country is not listed"],
        [],
        ["x is 99"],
    ]


def test_an_override_can_leave_a_sterner_band_to_the_score(model):
    rows, hard = [{"x": x, "amount": 5000} for x in (0, 99)], policy(("review", {"field": "amount", "above": 1000}))
    soft = hard | {"overrides": [hard["overrides"][0] | {"or_sterner": True}]}
    assert outcomes(model, hard, rows) == ["review", "review"]
    found = [(answer["decision"], answer["reason_codes"][0]["code"]) for answer in decide(model, soft, rows)]
    assert found == [("review", "rule 1"), ("block", "x")]


@pytest.mark.parametrize(
    ("entry", "same", "other"),
    [
        ("KP", ["kp", " KP ", "\uff2b\uff30", "K\u200bP"], ["K", "KPX", 0]),
        ("Gävle", ["GÄVLE", "Ga\u0308vle"], ["Gavle"]),
        (123, ["123", 123.0, "123.00", "00123", "+123"], [1230, "12.3", -123]),
        ("00123", [123, "123"], ["1230"]),
        ("4111111111111111111", [4111111111111111111], [4111111111111111112]),
        (
            "4111 1111 1111 1111",
            [4111111111111111, "4111\xa01111 1111 1111", "4111-1111-1111-1111"],
            ["4111 1111 1111"],
        ),
        ("New York", ["new  york", "NEW\tYORK"], ["York"]),
        ("10.0.0.10", ["10.0.0.10"], ["10.0.0.1"]),
        (True, ["true", "TRUE", "yes", 1, "Y"], [False, "no", 0]),
        ("yes", [True], [False]),
        ("NO", ["no"], ["F", "N"]),
        (0, ["0", 0.0, "0.00"], [10]),
    ],
)
def test_no_type_or_spelling_dodges_a_block(model, entry, same, other):
    blocks = policy(("block", {"field": "key", "one_of": [entry]}))
    rows = [{"x": 0, "key": cell} for cell in [*same, *other]]
    assert outcomes(model, blocks, rows) == ["block"] * len(same) + ["allow"] * len(other)


def test_a_list_that_spares_a_row_needs_the_exact_spelling(model):
    rows = [{"x": 99, "account": cell} for cell in ("007", "aB3", 12.0, "12", 7, "Ab3", None)]
    allows = policy(("allow", {"field": "account", "one_of": ["007", "aB3", 12]}))
    assert outcomes(model, allows, rows) == ["allow"] * 4 + ["block"] * 3
    unless = policy(("review", {"field": "account", "none_of": ["007", "aB3", 12], "if_missing": True}))
    assert outcomes(model, unless, rows) == ["block"] * 4 + ["review"] * 3


def test_a_value_that_cannot_be_tested_is_an_error(model):
    listed, large = {"field": "card", "one_of": ["4111111111111111111"]}, {"field": "sum", "at_least": 100}
    cards = [None, " ", ["4111111111111111111"], 4.111111111111111e18, "4.11111E+18", "4.1111E18", "4E+18"]
    assert outcomes(model, policy(("block", listed)), [{"x": 0, "card": card} for card in cards]) == ["error"] * 7
    sums = ["100", "1,000.50", 99, None, "NA", "much", True, {"value": 500}]
    found = outcomes(model, policy(("block", large)), [{"x": 0, "sum": cell} for cell in sums])
    assert found == ["block", "block", "allow", *["error"] * 5]


@pytest.mark.parametrize("form", [list, from_records])
def test_an_absent_field_is_an_error_even_if_absent_counts_as_missing(model, form):
    blocks = policy(("block", {"field": "country", "one_of": ["KP"]}))
    assert decide(model, blocks, form([{"x": 0, "Country ": "KP"}]))[0]["decision"] == "block"
    with pytest.raises(InputError, match="overrides read"):
        decide(model, blocks, form([{"x": 0, "land": "KP"}]))
    with pytest.raises(InputError, match="'rule 1' cannot be decided"):
        decide(model, blocks, form([{"x": 0, "land": "KP"}]), absent_as_missing=True)


def test_a_missing_value_is_an_error_only_where_it_matters_and_the_policy_does_not_say(model):
    listed, large = {"field": "country", "one_of": ["KP"]}, {"field": "sum", "above": 10}
    rows = [{"x": 0, "country": None, "sum": amount} for amount in (5, 50)]
    assert outcomes(model, policy(("block", listed, large)), rows) == ["allow", "error"]
    assert outcomes(model, policy(("block", listed | {"if_missing": True}, large)), rows) == ["allow", "block"]
    assert outcomes(model, policy(("block", listed | {"if_missing": False})), rows) == ["allow", "allow"]
    unknown = ("review", {"field": "country", "is_missing": True})
    assert outcomes(model, policy(unknown, ("block", listed)), rows) == ["review", "review"]


def test_files_and_frames_are_decided_as_records_are(model, tmp_path):
    (path := tmp_path / "rows.csv").write_text(
        "x;country;account;amount\n0;kp;1;5\n99;DE;7;5\n0;DE;8;1.000,50\n0;NA;8;9,5\n"
    )
    frame = pd.DataFrame({"x": [0, 99, 0, 0], "account": [1, 7, 8, None], "amount": [5, 5, 1000.5, 9.5]})
    frame["country"] = pd.Categorical(["kp", "DE", "DE", "NA"])
    expected = ["rule 1", "rule 2", "rule 3", None]
    assert [answer["override"] for answer in decide(model, TRIAGE, read_file(path, ReadOptions()))] == expected
    scored = FittedModel(model).predict(frame, policy=Policy.model_validate(TRIAGE))
    assert scored["override"].tolist() == [*expected[:3], pd.NA]
    assert scored["reason_message_1"][0] == "We cannot serve this country."


def test_an_override_can_test_a_duration_that_the_model_does_not_use():
    start = datetime(2024, 1, 1)
    rows = [
        {"opened": str(start), "at": str(start + timedelta(days=1 + 7 * x % 10)), "x": x, "y": x >= 70}
        for x in range(100)
    ]
    fitted = fit_rows(rows, durations={"age": {"start": "opened", "end": "at", "unit": "days"}}, features=["x", "age"])
    assert outcomes(fitted, policy(("review", {"field": "age", "at_most": 1})), rows[:2]) == ["review", "allow"]


def test_an_override_can_test_a_history_column_that_the_model_does_not_use():
    rows = [{"card": x % 7, "at": f"2024-01-{1 + x % 28:02}T10:00", "x": x, "y": x >= 70} for x in range(100)]
    history = {"uses": {"by": "card", "time": "at", "take": "count", "window": 9}}
    fitted = FittedModel(fit_rows(rows, history=history, features=["x", "uses"]))
    busy, asked = policy(("block", {"field": "uses", "at_least": 2})), {"card": 1, "at": "2024-03-02T10:00", "x": 0}
    earlier = [asked | {"at": "2024-03-01T10:00"}]
    assert fitted.columns == ["x"]
    assert [fitted.predict([asked], policy=busy, earlier=earlier * n)[0]["decision"] for n in (1, 2)] == [
        "allow",
        "block",
    ]
    with pytest.raises(InputError, match="must never cite 'card'"):
        fitted.predict([asked], policy=busy | {"never_cite": ["card"]})


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        (("ban", {"field": "a", "above": 1}), "must name one of the bands"),
        (("block", {"field": "a"}), "needs one of"),
        (("block", {"field": "a", "above": 1, "one_of": [1]}), "needs one of"),
        (("block", {"field": "a", "above": 1, "at_most": 1}), "no number lies"),
        (("block", {"field": "a", "one_of": [" "]}), "empty entry"),
        (("block", {"field": "a", "one_of": [4.1e18]}), "send it as text"),
        (("block", {"field": "a", "one_of": ["x" * 100_000]}), "the limit is"),
        (("block", {"field": "a", "one_of": [None]}), "valid string"),
        (("block", {"field": "a", "one_of": list(range(100_001))}), "at most 100000"),
    ],
)
def test_an_override_that_cannot_work_is_refused(rule, cause):
    with pytest.raises(ValidationError, match=cause):
        Policy.model_validate(policy(rule))
