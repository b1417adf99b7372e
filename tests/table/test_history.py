"""History equals a slow computation from its definition, wherever it is worked out, and never sees too much."""

import json
import random
import re
from datetime import UTC, datetime, timedelta
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest
from jsonschema_rs import validator_for

import plaintree
from plaintree.errors import InputError
from plaintree.explain import scored_file
from plaintree.explain.predictor import Predictor
from plaintree.explain.wording import history_text
from plaintree.fitting import FitSpec, check
from plaintree.table.history import Earlier, HistoryColumns
from plaintree.table.table import from_records
from tests.exchange.runners import Python, SQLite, flat
from tests.support import answers

pytestmark = pytest.mark.filterwarnings("ignore::plaintree.errors.PlaintreeWarning")

START = datetime(2025, 3, 1)
TAKES = ("count", "sum", "mean", "max", "last", "days_since")
CARD = {"by": "card", "time": "at"}
SPENT = {"spent": CARD | {"of": "amount", "take": "sum", "window": 2}}


def slowly(row, others, by=None, time="at", of=None, take="count", window=None, known_after=0):
    """Straight from the definition, in exact fractions."""
    if row[time] is None or (by and row[by] is None):
        return None
    end = row[time] - timedelta(known_after)
    seen = sorted(
        (other[time], Fraction(str(other[of]) if of else 1))
        for other in others
        if other[time] is not None and other[time] < end and (window is None or other[time] >= end - timedelta(window))
        if (not by or other[by] == row[by]) and (not of or other[of] is not None)
    )
    values = [value for _, value in seen]
    if take in ("count", "sum"):
        return len(values) if take == "count" else float(sum(values))
    if not seen:
        return None
    days = (row[time] - seen[-1][0]) / timedelta(1)
    return float({"mean": sum(values) / len(values), "max": max(values), "last": values[-1], "days_since": days}[take])


def untidy_rows(rng, count):
    """Many ties and rows at a window's very ends, long gaps, and empty cells, in no order."""
    step = rng.choice([timedelta(hours=6), timedelta(1), timedelta(milliseconds=250)])
    gap = rng.choice([400, 2_000_000])  # Over thousands of years, the entities do not fit on one axis.
    return [
        {
            "card": rng.choice([None, *range(1, rng.choice([6, 40]))]),
            "at": None if rng.random() < 0.05 else START + step * (rng.randrange(24) + rng.choice([0, 0, gap])),
            "amount": rng.choice([None, 0, 1e12, *(round(rng.uniform(-50, 50), 2) for _ in range(5))]),
            "y": index % 2,
        }
        for index in range(count)
    ], step / timedelta(1)


def as_sent(rng, rows):
    """A card is the same as a number and as text, however it is padded."""
    spellings = [int, float, str, "{:04}".format, " {}.0".format]
    return [
        row | {"card": row["card"] and rng.choice(spellings)(row["card"]), "at": row["at"] and row["at"].isoformat()}
        for row in rows
    ]


def trained(rows, history, **fields):
    """The history columns of the training matrix, and the dataset."""
    request = {"target": "y", "history": history, "features": list(history), "validation": {"folds": 0}} | fields
    dataset = check(from_records(rows), FitSpec.model_validate(request))
    return [[None if np.isnan(cell) else cell for cell in row] for row in dataset.x.tolist()], dataset


def values_of(rows, history):
    return [[row[name] for name in history] for row in rows]


@pytest.mark.parametrize("seed", range(8))
def test_history_equals_a_slow_computation_in_training_and_in_serving(seed):
    rng = random.Random(seed)
    rows, step = untidy_rows(rng, rng.choice([30, 90, 230]))
    history = {
        f"{take} {variant}": {
            "by": rng.choice(["card", "card", None]),
            "time": "at",
            "of": rng.choice(["amount", "amount", "y", *[None] * 2 * (take in ("count", "days_since"))]),
            "take": take,
            "window": rng.choice([None, step, 4 * step, 2.5 * step]),
            "known_after": rng.choice([0, 0, step, 1.5 * step]),
        }
        for take in TAKES
        for variant in "ab"
    }

    def assert_right(values, others):
        expected = [[slowly(row, others, **spec) for spec in history.values()] for row in rows]
        np.testing.assert_allclose(np.array(values, float), np.array(expected, float), rtol=1e-14, atol=1e-13)

    sent = as_sent(rng, rows)
    matrix, dataset = trained(sent, history)
    assert_right(matrix, rows)

    columns, shuffled = HistoryColumns(dataset.schema.histories()), as_sent(rng, rng.sample(rows, len(rows)))
    asked = [{"card": row["card"], "at": row["at"]} for row in sent]
    for earlier in (shuffled, from_records(shuffled)):
        assert values_of(columns.complete(asked, Earlier(earlier)).rows, history) == matrix
    for row, in_training in zip(asked[:5], matrix, strict=False):
        assert values_of(columns.complete([row], Earlier(shuffled)).rows, history) == [in_training]
    assert_right(values_of(columns.complete(sent, Earlier(sent[:10])).rows, history), rows[:10])
    parts = columns.complete_slices(lambda: from_records(sent).slices(17), Earlier(own=True))
    assert values_of([row for part, _ in parts for row in part.head(17)], history) == matrix


def payments(count=300):
    """A payment is fraud if its card has spent over 100 in two days."""
    rng, rows = random.Random(0), []
    for index in range(count):
        row = {"card": rng.randrange(12), "at": START + timedelta(hours=2 * index), "amount": rng.randrange(100) + 0.5}
        rows.append(row | {"y": "yes" if slowly(row, rows, **SPENT["spent"]) > 100 else "no"})
    return [row | {"at": row["at"].isoformat()} for row in rows]


@pytest.fixture(scope="module")
def model():
    fitted = plaintree.fit(payments(), "y", history=SPENT, features=["spent"], algorithm="cart", progress=False)
    return plaintree.load(fitted.to_json())


def test_a_row_brings_its_value_or_earlier_rows_and_is_refused_with_neither(model):
    rows = payments()
    assert [answer["prediction"] for answer in model.predict(rows, earlier=rows)] == [row["y"] for row in rows]
    mixed = [{"spent": 300}, {" SPENT": 300}, {"Card": 1, "AT": "2030-01-01"}, rows[-1] | {"spent": 20}]
    assert [answer["prediction"] for answer in model.predict(mixed, earlier=rows)] == ["yes", "yes", "no", "no"]
    assert {answer["prediction"] for answer in model.predict(rows, earlier=[])} == {"no"}
    assert "spent" not in rows[0]
    with pytest.raises(InputError, match=r"Row 0, field spent.*`earlier`"):
        model.predict(rows)
    with pytest.raises(InputError, match="own_history"):
        model.predict(pl.DataFrame(rows))


def test_a_bad_row_fails_alone_and_a_bad_earlier_row_fails_the_request(model):
    good = {"card": 1, "at": "2025-03-09"}
    asked = [good, good | {"at": "soon"}, {"at": good["at"]}, good | {"card": [1]}, 5]
    given = model.predict(asked, earlier=payments(), on_error="skip")
    assert [answer.get("error", {}).get("field", "") for answer in given] == ["", "at", "card", "card", None]
    for earlier, cause in (
        ([good | {"amount": 1}, good | {"amount": "much"}], "An earlier row cannot be read. Row 1, field amount"),
        ([good], "No earlier row has 'amount'"),
        (pl.DataFrame({"card": [1], "amount": [1]}), "No earlier row has 'at'"),
        ([good | {"amount": 1e30}], "larger unit"),
        ([5], "must hold records"),
    ):
        with pytest.raises(InputError, match=cause):
            model.predict([good], earlier=earlier, on_error="skip")


def test_files_and_frames_are_their_own_history_or_follow_an_earlier_table(model, tmp_path, monkeypatch):
    frame = pl.DataFrame(payments())
    whole = model.history(frame)["spent"].to_list()
    frame[:200].write_csv(path := tmp_path / "earlier.csv")
    for earlier in (path, frame[:250].to_pandas(), payments()):  # Rows that are in both count once.
        assert model.history(frame[200:], earlier)["spent"].to_list() == whole[200:]
        assert model.evaluate(frame[200:], earlier=earlier).metrics["accuracy"].value == pytest.approx(1)
    assert model.history(frame.to_pandas()[::-1])["spent"].to_dict() == dict(enumerate(whole))
    assert "short_history" in [warning.code for warning in model.evaluate(frame[200:]).warnings]
    assert model.predict(frame, own_history=True)["prediction"].equals(frame["y"])

    monkeypatch.setattr(scored_file, "CELLS_AT_ONCE", 100)
    table = from_records(payments()[::-1])
    parts = scored_file.score_slices(Predictor(model.model), table, earlier=Earlier(own=True))
    assert [value for part in parts for value in part.rows.columns["spent"]] == whole[::-1]


def test_times_are_instants_whatever_their_zone_and_type():
    instants = [datetime(2025, 3, 29, 12, tzinfo=UTC) + timedelta(hours=hours, seconds=0.5) for hours in (0, 23, 24)]
    history = {"n": {"time": "at", "take": "count", "window": 1}, "since": {"time": "at", "take": "days_since"}}
    local = pd.Series(instants).dt.tz_convert("Europe/Oslo")  # The clocks go forward in between.
    for times in (local, local.dt.tz_localize(None), local.astype(str)):
        frame, zone = pd.DataFrame({"at": times, "y": [0, 1, 0]}), {"at": {"time_zone": "Europe/Oslo"}}
        fitted = plaintree.fit(frame, "y", history=history, columns=zone, algorithm="cart", validation={"folds": 0})
        assert fitted.history(frame)[1:].to_numpy().tolist() == [[1, 23 / 24], [2, 1 / 24]]
    days = [{"at": day, "y": day % 2} for day in (3, 4, 6)]
    matrix, dataset = trained(days, history)
    assert matrix == [[0, None], [1, 1], [0, 2]]
    with pytest.raises(InputError, match="'at' counts days"):
        HistoryColumns(dataset.schema.histories()).complete([{"at": 1_700_000_000}], Earlier(days))


@pytest.mark.parametrize(
    ("labels", "fields", "rate"),
    [
        (("no", "yes"), {}, 0.25),
        ((False, True), {}, 0.25),
        (("ok", "fraud"), {}, 0.25),
        (("none", "stolen"), {}, 0.25),
        (("ok", "fraud"), {"positive": "ok"}, 0.75),
    ],
)
def test_a_history_of_two_classes_is_the_share_of_the_one_to_be_found(labels, fields, rate):
    rows = [{"at": f"2025-01-0{day}", "y": None if day == 3 else labels[day == 2]} for day in range(1, 7)]
    history = {take: {"time": "at", "of": "y", "take": take, "known_after": 0} for take in ("mean", "count")}
    assert trained(rows, history, **fields)[0][-1] == [rate, 4]


def test_equals_counts_one_label_and_the_model_keeps_no_other():
    statuses = ["declined", "Mr Smith called", "paid", None, "declined", "paid", "paid"]
    rows = [{"at": f"2025-01-0{i + 1}", "status": status, "y": i % 2} for i, status in enumerate(statuses)]
    history = {take: {"time": "at", "of": "status", "equals": "Declined", "take": take} for take in TAKES}
    matrix, dataset = trained(rows, history)
    assert matrix[-1] == [2, 2, 0.4, 1, 0, 2]
    assert "Smith" not in dataset.schema.model_dump_json()


def test_a_duration_is_not_seen_before_its_end():
    """Each announcement of a call has the same delay, which the second must not learn from the first."""
    calls = [("01", "10T00", "10T06"), ("05", "10T00", "10T06"), ("12", "20T00", "20T03"), ("21", "30T00", None)]
    rows = [
        {"sent": f"2025-01-{sent}", "eta": f"2025-01-{eta}:00", "ata": ata and f"2025-01-{ata}:00"}
        for sent, eta, ata in [*calls, ("25", "28T00", "28T01")]
    ]
    history = {take: {"time": "sent", "of": "delay", "take": take} for take in ("last", "count", "days_since")}
    fields = {"target": "delay", "durations": {"delay": {"start": "eta", "end": "ata"}}}
    matrix, dataset = trained(rows, history | {"week": history["count"] | {"window": 7}}, **fields)
    assert matrix == [[None, 0, None, 0], [None, 0, None, 0], [6, 2, 7, 2], [3, 3, 13, 1]]
    words = "week is the number of all rows whose ata is up to 7 days before this row's sent."
    assert history_text("week", dataset.schema.histories()["week"]) == words
    with pytest.raises(InputError, match="'ata' is not known when a row is predicted"):
        trained(rows, {"n": {"time": "ata", "take": "count"}}, **fields)


def test_a_fit_with_history_is_validated_on_later_rows_and_waits_for_their_outcomes():
    rows, rate = payments(), CARD | {"of": "y", "take": "mean"}
    rows[5]["at"] = None

    def scheme(history, **validation):
        dataset = trained(rows, history, validation=validation)[1]
        return dataset.time_column, dataset.gap, [notice.code for notice in dataset.notices]

    assert scheme(SPENT) == ("at", 0, [])
    assert scheme(SPENT | {"rate": rate | {"known_after": 3}}) == ("at", 3, [])
    assert scheme({"rate": rate | {"known_after": 3}}, gap=1) == ("at", 1, [])
    assert scheme({"rate": rate}) == ("at", 0, ["known_at_once"])
    assert scheme(SPENT, group="card") == (None, 0, [])


@pytest.mark.parametrize(
    ("history", "cause"),
    [
        ({"Amount": CARD | {"take": "count"}}, "is a column already"),
        ({"h": {"by": "crad", "time": "at", "take": "count"}}, "`history.h.by` cannot be used.*Did you mean 'card'"),
        ({"h": {"time": "shop", "take": "count"}}, "History needs dates"),
        ({"h": {"time": "unix", "take": "count"}}, "set `columns.unix.type` to datetime"),
        ({"h": {"by": "y", "time": "at", "take": "count"}}, "'y' is not known"),
        ({"h": CARD | {"take": "sum"}}, "`sum` needs a column in `of`"),
        ({"h": CARD | {"take": "max", "of": "at"}}, "holds dates"),
        ({"h": CARD | {"take": "sum", "of": "shop"}}, "Name the one to count in `history.h.equals`"),
        ({"h": CARD | {"take": "sum", "of": "shop", "equals": "z"}}, "'z' is no value of 'shop'"),
        ({"h": CARD | {"take": "count", "known_after": -1}}, "known_after"),
        ({"h": CARD | {"take": "mean", "of": "y", "known_after": 99}}, "the gap is the outcome's `known_after`"),
    ],
)
def test_a_definition_that_cannot_be_used_names_its_cause(history, cause):
    rows = [row | {"shop": "abc"[i % 3], "unix": 1_700_000_000 + i} for i, row in enumerate(payments(40))]
    with pytest.raises(InputError, match=cause):
        plaintree.fit(rows, "y", history=history)


def test_a_fit_suggests_definitions_that_can_be_pasted_in():
    def suggested(rows, **fields):
        notices = check(from_records(rows), FitSpec(**{"target": "y"} | fields)).notices
        return [json.loads(re.search(r"\{.*\}\}", n.message)[0]) for n in notices if n.code == "history_possible"]

    (history,) = suggested(rows := payments())
    assert {(spec["by"], spec["time"], spec.get("of")) for spec in history.values()} == {
        ("card", "at", of) for of in (None, "amount", "y")
    }
    assert list(trained(rows, history)[1].schema.histories()) == list(history)
    planned = [row | {"due": f"2026{row['at'][4:]}", "opened": f"2020-01-{1 + row['card']:02}"} for row in rows]
    assert suggested(planned) == [history]
    lasting = [row | {"y": None, "until": f"2025-06-{1 + i % 28:02}"} for i, row in enumerate(rows)]
    fields = {"target": "stay", "durations": {"stay": {"start": "at", "end": "until"}}, "validation": {"time": "until"}}
    assert {spec["time"] for spec in suggested(lasting, **fields)[0].values()} == {"at"}
    (of_fixed_outcomes,) = suggested([row | {"y": row["card"] % 2} for row in rows])
    assert list(of_fixed_outcomes) == list(history)[:-1]
    assert not suggested(rows, history={})
    assert not suggested([row | {"card": index} for index, row in enumerate(rows)])
    assert not suggested([row | {"at": f"2025-01-{1 + row['card']:02}"} for row in rows])  # such as a card's first day


def test_history_is_left_out_if_it_would_move_with_a_column_that_has_a_direction():
    dataset = trained(payments(), SPENT, features=["at", "spent"], monotone={"at": "increasing"})[1]
    assert "'spent'" in next(notice.message for notice in dataset.notices if notice.code == "monotone_left_out")


def test_the_page_compares_amounts_with_the_entitys_usual_one():
    """One payment in a hundred is stolen and large, and so is often the card's next, whatever its amount."""
    rng, n = np.random.default_rng(0), 12_000
    card, is_large = np.arange(n) % 200, rng.random(n) < 0.01
    amount = rng.lognormal(3, 1, 200)[card] * rng.lognormal(0, 0.3, n) * np.where(is_large, 4, 1)
    fraud = is_large | (np.roll(is_large, 200) & (rng.random(n) < 0.6))
    table = pl.DataFrame({"card": card, "at": np.arange(n) / 200, "amount": amount.round(2), "y": fraud})
    history = {take: CARD | {"of": "amount", "take": take} for take in ("mean", "last")}
    model = plaintree.fit(table, "y", history=history, features=["amount", *history], validation={"folds": 0})
    assert {line.feature for line in model.page().lines} >= {"amount / mean", "last / mean"}


def test_the_page_and_the_exports_say_what_the_column_is_and_ask_for_it(model):
    words = history_text("spent", model.model.schema.histories()["spent"])
    assert words == "spent is the sum of amount over the same card's rows whose at is up to 2 days earlier."
    for text in (str(model), model.to_sql(), model.to_python(), json.dumps(model.row_schema())):
        assert words in text
    rows = [{"spent": 20.0}, {"spent": 300.0}]
    for runner in (Python(), SQLite()):
        assert runner.run(model.model, rows) == [flat(model.model, answer) for answer in answers(model.model, rows)]
    is_valid = validator_for(model.row_schema()).is_valid
    assert list(map(is_valid, [rows[0], {"card": 7, "at": "2025-01-01"}, {"card": 7}])) == [True, True, False]


@pytest.mark.parametrize(
    ("ids", "counts"),
    [
        (["001Gv7qJ", "001Gv7qj", "001Gv7qK", "001Gv7qJ"], [0, 0, 0, 1]),
        (["MSC Anna", "MSC ANNA", "MSC Lena", "msc anna"], [0, 1, 0, 2]),
        (["Ab1", "AB1", "cd2", "ab1"], [0, 1, 0, 2]),
    ],
)
def test_case_tells_tokens_apart_and_not_names(ids, counts):
    rows = [{"card": card, "at": day, "y": day % 2} for day, card in enumerate(ids)]
    matrix, dataset = trained(rows, history := {"n": CARD | {"take": "count"}})
    served = HistoryColumns(dataset.schema.histories()).complete(rows, Earlier(rows)).rows
    assert matrix == values_of(served, history) == [[count] for count in counts]


def test_an_earlier_outcome_in_unknown_words_is_not_counted_as_honest():
    rows = [row | {"y": ["honest", "fraud"][i % 3 == 0]} for i, row in enumerate(payments(40))]
    columns = HistoryColumns(trained(rows, {"rate": CARD | {"of": "y", "take": "mean"}})[1].schema.histories())
    for outcome in (1, "pending"):
        with pytest.raises(InputError, match=r"field y: .* is not a known label"):
            columns.complete(rows[-1:], Earlier([rows[0] | {"y": outcome}]))


def test_no_past_duration_is_suggested_of_rows_that_wait_for_one_end():
    rows = [row | {"until": f"2026-06-{1 + row['card'] % 28:02}"} for row in payments()]
    spec = FitSpec(target="stay", durations={"stay": {"start": "at", "end": "until"}})
    (message,) = [n.message for n in check(from_records(rows), spec).notices if n.code == "history_possible"]
    assert "days_since" in message
    assert "past stay" not in message


def test_read_may_be_meant_only_for_the_file_of_earlier_rows(model, tmp_path):
    frame, read = pl.DataFrame(payments()), {"separator": "~"}
    frame[:200].write_csv(path := tmp_path / "earlier.csv", separator="~")
    assert model.predict(frame[200:], earlier=path, own_history=True, read=read)["prediction"].equals(frame["y"][200:])
    assert model.history(frame[200:], path, read=read).equals(model.history(frame)[200:])
    assert model.evaluate(frame[200:], earlier=path, read=read).metrics["accuracy"].value == pytest.approx(1)
    with pytest.raises(InputError, match="only to a file"):
        model.evaluate(frame[200:], earlier=frame[:200], read=read)


def test_the_history_of_a_file_says_which_rows_were_skipped(model, tmp_path):
    (path := tmp_path / "rows.csv").write_text("card,at,amount\n1,2025-03-01,5\n\n1,2025-03-02,7\n")
    with pytest.warns(plaintree.PlaintreeWarning, match="Skipped blank rows"):
        assert model.history(path)["spent"].to_list() == [0, 5]
