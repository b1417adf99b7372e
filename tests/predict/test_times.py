"""Durations answered as times. The model's distribution is written by hand, so that every chance is known."""

import io
import json
import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from jsonschema_rs import validator_for
from scipy import integrate
from scipy.special import expit, logit

import plaintree
from plaintree.errors import InputError
from plaintree.fitted import FittedModel
from plaintree.model.node import CategoricalSplit, Node, build_tree
from plaintree.model.uncertainty import Uncertainty
from plaintree.predict.forecasts import ForecastSpec
from plaintree.table.table import from_records
from plaintree.table.timestamps import FIRST_MOMENT, LAST_MOMENT, timestamps
from tests.cli.support import run
from tests.service.support import new_name, ok, problem, send_predict
from tests.support import fit_rows, scored_file

pytestmark = pytest.mark.filterwarnings("ignore::plaintree.PlaintreeWarning")

LEVELS = logit([0.001, 0.05, 0.2, 0.5, 0.9, 0.999])
CALM, STORM = [-6, -2, 0, 0, 8, 30], [-1, 1, 4, 10, 20, 60]
"""In calm weather 30% are exactly on time."""
SHIP = {"storm": False, "eta": "2024-06-03T06:00"}
SHIFTS = [
    {"name": "night", "end": "2024-06-03T06:00"},
    {"name": "early", "start": "2024-06-03T06:00", "end": "2024-06-03T14:00"},
    {"start": "2024-06-03T14:00"},
]


def harbour(zone="Europe/Amsterdam", **fields):
    """Every ship is predicted to be two hours late. Only the spread depends on the weather."""
    days = [datetime(2024, 1, 1) + timedelta(days=day) for day in range(20)]
    rows = [
        {"storm": day.day % 2 == 0, "eta": str(day), "ata": str(day + timedelta(hours=1 + 2 * (day.day % 2)))}
        for day in days
    ]
    columns = {name: {"time_zone": zone} for name in ("eta", "ata")} if zone else {}
    durations = {"delay": {"start": "eta", "end": "ata"}}
    model = fit_rows(rows, "delay", durations=durations, columns=columns, features=["storm"], params={"cp": 1})
    leaves = [Node(np.array(values, float), 400, 400) for values in (CALM, STORM)]
    regions = build_tree(Node(np.array(CALM, float), 800, 800, [CategoricalSplit(0, {0: 0, 1: 1})], children=leaves))
    schema = model.schema.model_copy(update={"target": model.schema.target.model_copy(update=fields)})
    uncertainty = Uncertainty(regions, np.tile(LEVELS, (3, 1)), never_negative=False, relative=False)
    return FittedModel(replace(model, schema=schema, uncertainty=uncertainty))


@pytest.fixture(scope="module")
def model():
    return harbour()


def ask(model, row=SHIP, **options):
    return model.predict([row], **options)[0]


def codes(answer):
    return [warning["code"] for warning in answer["warnings"]]


def calm_quantile(level):
    return np.interp(logit(level), LEVELS, CALM)


def every_time(answer):
    time = answer["time"]
    texts = [time["prediction"], *time.get("quantiles", {}).values(), *time.get("interval", {}).values()]
    return list(map(datetime.fromisoformat, texts))


def test_times_are_the_start_plus_each_answer(model):
    answer = ask(model, times=True, quantiles=[0.05, 0.4], interval=0.8)
    assert answer["time"] == {
        "prediction": "2024-06-03T08:00:00+02:00",
        "quantiles": {"0.05": "2024-06-03T04:00:00+02:00", "0.4": "2024-06-03T06:00:00+02:00"},
        "interval": {"low": "2024-06-03T04:57:33+02:00", "high": "2024-06-03T14:00:00+02:00"},
        "zone": "Europe/Amsterdam",
    }
    assert answer["interval"]["low"] == pytest.approx(calm_quantile(0.1))


@pytest.mark.parametrize(
    ("eta", "expected"),
    [
        ("2024-03-31T01:30", "2024-03-31T04:30:00+02:00"),
        ("2024-10-27T00:30", "2024-10-27T02:30:00+02:00"),
        ("2024-10-27T01:30", "2024-10-27T02:30:00+01:00"),
        ("2024-10-27T02:30", "2024-10-27T04:30:00+01:00"),
        ("2024-01-05T23:00Z", "2024-01-06T02:00:00+01:00"),
    ],
)
def test_two_hours_pass_whatever_the_clocks_do(model, eta, expected):
    assert ask(model, {"eta": eta}, times=True)["time"]["prediction"] == expected


def test_a_workbook_holds_times_as_dates_on_the_clocks_of_their_zone(model):
    table = from_records([{"storm": False, "eta": eta} for eta in ("2024-03-31T01:30", None)])
    scored = scored_file(model.model, table, file_format="xlsx", forecast=ForecastSpec(times=True))
    columns = {
        name: cells for name, *cells in openpyxl.load_workbook(io.BytesIO(scored)).active.iter_cols(values_only=True)
    }
    assert columns["time_prediction"] == [datetime(2024, 3, 31, 4, 30), None]
    assert columns["time_zone"] == ["Europe/Amsterdam", None]


def test_a_night_shift_is_nine_hours_long_when_the_clocks_go_back(model):
    night = [{"name": "night", "start": "2024-10-26T22:00", "end": "2024-10-27T06:00"}]
    answer = ask(model, {"storm": True, "eta": "2024-10-26T22:00"}, windows=night, exceeds=[0, 9])
    assert answer["windows"]["night"] == pytest.approx(answer["exceeds"]["0"] - answer["exceeds"]["9"])


@pytest.mark.parametrize("zone", ["Europe/Amsterdam", "Australia/Lord_Howe", "Pacific/Apia", "UTC"])
def test_a_column_of_moments_is_written_as_each_would_be(zone):
    rng = np.random.default_rng(0)
    recent, any_year = rng.integers(1.31e9, 1.35e9, 5000), rng.integers(FIRST_MOMENT, LAST_MOMENT, 200)
    moments = np.concatenate([recent, any_year, [FIRST_MOMENT, LAST_MOMENT]])
    epoch = datetime(1970, 1, 1, tzinfo=UTC)
    expected = [(epoch + timedelta(seconds=at)).astimezone(ZoneInfo(zone)).isoformat() for at in moments.tolist()]
    assert timestamps(moments, ZoneInfo(zone)) == expected


def test_times_that_never_had_a_zone_get_no_offset_unless_the_row_has_one():
    model, rows = harbour(None), [SHIP, SHIP | {"eta": "2024-06-03T06:00+02:00"}, SHIP | {"eta": "2024-06-03 06:00Z"}]
    expected = ["2024-06-03T08:00:00", "2024-06-03T06:00:00+00:00", "2024-06-03T08:00:00+00:00"]
    assert [answer["time"]["prediction"] for answer in model.predict(rows, times=True)] == expected
    for frame in (pl.DataFrame(rows), pd.DataFrame(rows)):
        assert list(model.predict(frame, times=True)["time_prediction"]) == [
            datetime(2024, 6, 3, hour, tzinfo=UTC) for hour in (8, 6, 8)
        ]
    assert list(map(codes, model.predict(rows, now="2024-05-01T00:00Z"))) == [["assumed_utc"], [], []]


def test_adjacent_windows_add_up_and_a_spike_on_their_edge_counts_once(model):
    windows = ask(model, windows=SHIFTS)["windows"]
    assert windows == pytest.approx({"night": 0.2, "early": 0.7, "2024-06-03T14:00/..": 0.1})


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"windows": [{"start": "2024-06-03T22:00", "end": "2024-06-03T06:00"}]}, "must end after it starts"),
        ({"windows": [{"start": "2024-06-03T08:00", "end": "2024-06-03T06:00Z"}]}, "must end after it starts"),
        ({"windows": [*SHIFTS, {"start": "06:00"}]}, "`windows.3.start` cannot be read. Expected a date"),
        ({"windows": [{"name": "all"}]}, "needs a `start`, an `end` or both"),
        ({"windows": [{"from": "2024-06-03"}]}, "no such field"),
        ({"windows": [SHIFTS[0], SHIFTS[0] | {"end": "2025-01-01"}]}, "two windows are called 'night'"),
        ({"now": "soon"}, "`now` cannot be read"),
        ({"now": ""}, "`now` cannot be read"),
    ],
)
def test_a_bad_time_in_the_request_is_named(model, options, cause):
    with pytest.raises(InputError, match=cause):
        model.predict([SHIP], on_error="skip", **options)


def test_the_page_and_the_rules_print_the_unit(model):
    assert str(model.page()).splitlines()[0].endswith("delay, in hours")
    assert "delay is about 2 hours" in str(model.rules())


def test_times_need_a_duration():
    with pytest.raises(InputError, match="Fit it with `durations`"):
        FittedModel(fit_rows([{"x": x, "y": x / 2} for x in range(30)])).predict([{"x": 1}], times=True)


def test_the_start_is_needed_only_for_times_and_may_be_unknown(model):
    assert ask(model, {"storm": False}, interval=0.8)["interval"]["high"] == pytest.approx(8)
    for rows in ([{"storm": False}], pl.DataFrame({"storm": [False]})):
        with pytest.raises(InputError, match="Times are counted from"):
            model.predict(rows, times=True)
    rows = [SHIP | {"eta": None}, {"storm": False}, SHIP | {"eta": "later"}, {"storm": False, "ETA ": SHIP["eta"]}]
    options = {"now": "2024-06-04", "windows": SHIFTS, "absent_as_missing": True, "on_error": "skip"}
    *unknown, bad, respelt = model.predict(rows, **options)
    for answer in unknown:
        assert (answer["prediction"], answer["time"], answer["windows"], codes(answer)) == (2, None, None, ["no_start"])
    assert (bad["error"]["field"], bad["warnings"]) == ("eta", [])
    assert respelt == ask(model, **options)


@pytest.mark.parametrize("library", [pd, pl])
def test_an_empty_fleet_has_every_column(model, library):
    options = {"now": "2024-06-03", "windows": SHIFTS, "interval": 0.8}
    assert model.predict([], **options) == []
    full, empty = (model.predict(library.DataFrame([SHIP]).head(count), **options) for count in (1, 0))
    assert (list(empty.columns), len(empty)) == (list(full.columns), 0)


def test_an_early_now_changes_nothing(model):
    plain, early = ask(model, interval=0.8, times=True), ask(model, interval=0.8, now="2024-05-01")
    assert early.pop("interval") == pytest.approx(plain.pop("interval"))
    assert early == plain | {"prior_prediction": 2}


@pytest.mark.parametrize(("hours", "passed"), [(-2, 0.05), (0, 0.5), (8, 0.9)])
def test_now_gives_the_distribution_of_the_ships_that_took_longer(model, hours, passed):
    now = datetime(2024, 6, 3, 6) + timedelta(hours=hours)
    answer = ask(model, now=now, quantiles=[0.25, 0.75], windows=SHIFTS, exceeds=[8])
    expected = [calm_quantile(passed + level * (1 - passed)) for level in (0.25, 0.75)]
    assert list(answer["quantiles"].values()) == pytest.approx(expected)
    assert answer["exceeds"]["8"] == pytest.approx(0.1 / (1 - passed))
    assert answer["windows"]["night"] == pytest.approx(max(0.2 - passed, 0) / (1 - passed))
    assert sum(answer["windows"].values()) == pytest.approx(1)


def test_a_late_ship_is_predicted_by_the_statistic_that_was_fitted(model):
    late = {"now": "2024-06-04T06:00", "quantiles": [0.5]}
    start = np.interp(24, CALM, LEVELS)
    slope = (CALM[-1] - CALM[-2]) / (LEVELS[-1] - LEVELS[-2])
    mean = 24 + slope * integrate.quad(lambda at: expit(-at), start, np.inf)[0] / expit(-start)
    assert ask(model, **late)["prediction"] == pytest.approx(mean, rel=0.001)
    answer = ask(harbour(loss="absolute"), **late)
    assert answer["prediction"] == pytest.approx(answer["quantiles"]["0.5"], rel=0.001)
    assert answer["reason"].endswith(f"; no ata yet, so {answer['prediction']:.4g} hours in place of 2")


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_no_time_lies_in_the_past_and_waiting_never_brings_a_ship_nearer(loss):
    model, eta = harbour(loss=loss), datetime.fromisoformat("2024-06-03T06:00+02:00")
    waits, predicted = [*np.linspace(-20, 60, 81), 1e3, 1e5, 1e7], []
    for now in (eta + timedelta(hours=hours) for hours in waits):
        answer = ask(model, now=now, quantiles=[1e-6, 0.5], interval=0.99, windows=[{"end": now}])
        assert min(every_time(answer)) > now
        assert list(answer["windows"].values()) == [0]
        assert abs(every_time(answer)[0] - eta - timedelta(hours=answer["prediction"])) < timedelta(seconds=1)
        predicted.append(answer["prediction"])
    assert predicted[0] == 2
    assert all(earlier <= later for earlier, later in pairwise(predicted))
    assert codes(answer) == ["overdue"]


def test_a_ship_that_has_come_gets_its_actual_time_but_only_once_it_is_past(model):
    came, options = SHIP | {"ata": "2024-06-03T14:00"}, {"interval": 0.8, "windows": SHIFTS, "exceeds": [7, 8]}
    answer = ask(model, came, now="2024-06-03T14:00", **options)
    assert set(every_time(answer)) == {datetime.fromisoformat("2024-06-03T14:00+02:00")}
    assert (answer["prediction"], answer["exceeds"], codes(answer)) == (8, {"7": 1, "8": 0}, ["ended"])
    assert list(answer["windows"].values()) == [0, 0, 1]
    assert answer["outlook"] == "ata is known: delay was 8 hours."
    for now in (None, "2024-06-03T13:59"):
        assert ask(model, came, now=now, **options) == ask(model, now=now, **options)


@pytest.mark.parametrize(
    ("eta", "now"), [("9999-12-31T23:00", None), ("0001-01-01", None), ("2024-06-03", "9999-12-31T23:59:59")]
)
def test_a_time_off_the_calendar_is_null_with_a_warning(model, eta, now):
    answer = ask(model, SHIP | {"eta": eta}, times=True, interval=0.8, now=now)
    assert answer["time"] is None
    assert "off_calendar" in codes(answer)
    assert answer["interval"]["low"] < answer["interval"]["high"]


def test_the_outlook_names_its_rows_its_unit_and_a_spike(model):
    assert ask(model, interval=0.8)["outlook"] == (
        "Going by 400 similar rows, delay is between -1 and 8 hours in 8 of 10 cases, "
        "and exactly 0 (ata equals eta) in 30%."
    )
    assert ask(model, interval=0.5)["outlook"].startswith("Going by 400 similar rows, delay is between 0 and 4 hours")
    assert ask(model, now="2024-06-03T14:00")["outlook"].startswith(
        "No ata yet, 8 hours after eta. Going by the 40 or so of 400 similar rows that took longer, delay is between"
    )
    assert "Hardly any of 400 similar rows took longer" in ask(model, now="2024-06-13")["outlook"]


@pytest.mark.parametrize("now", [None, "2024-06-03T05:00", "2024-06-03T06:00", "2024-06-03T16:07"])
@pytest.mark.parametrize("share", [0.5, 0.8, 0.95])
def test_the_outlook_is_true_of_the_chances(model, share, now):
    for row in (SHIP, SHIP | {"storm": True}):
        outlook = ask(model, row, interval=share, now=now)["outlook"]
        low, high, stated, unit = re.search(r"between (\S+) and (\S+) hours in ([\d.]+)(%| of 10)", outlook).groups()
        first, last = ask(model, row, now=now, exceeds=[float(low) - 1e-9, float(high)])["exceeds"].values()
        assert float(stated) / (100 if unit == "%" else 10) == pytest.approx(first - last, abs=0.02)
        assert first - last >= share - 0.03


def test_the_row_schema_names_what_intervals_and_times_need(model):
    schema = model.row_schema()
    assert schema["required"] == []
    assert {name: part["required"] for name, part in schema["$defs"].items()} == {
        "intervals": ["storm"],
        "times": ["eta"],
    }
    for_intervals = validator_for({"$ref": "urn:row#/$defs/intervals", "$defs": {"row": schema | {"$id": "urn:row"}}})
    assert [for_intervals.is_valid(row) for row in (SHIP, {}, {"storm": 3})] == [True, False, False]


def test_the_command_exports_quantiles(model, service, tmp_path):
    ok(service.client.post(f"/models/{(name := new_name())}/import", content=model.to_json()), 201)
    command = f"plaintree export {name} --format python --quantile 0.4 --quantile 0.9"
    exec(run(command, tmp_path, PLAINTREE_URL=service.url).stdout, module := {})
    assert module["predict"](SHIP)["quantiles"] == pytest.approx({"0.4": 0, "0.9": 8})


def fleet(count):
    rng, first = np.random.default_rng(1), datetime(2024, 6, 2)
    etas = [(first + timedelta(minutes=int(minutes))).isoformat() for minutes in rng.integers(0, 3000, count)]
    rows = [{"storm": bool(rng.integers(2)), "eta": eta, "ata": None} for eta in etas]
    return [*rows, SHIP | {"ata": "2024-06-03T06:00"}, SHIP | {"eta": None, "ata": None}]


def test_every_way_of_asking_gives_the_same_answers(model, service, tmp_path):
    name, rows, client = new_name(), fleet(120), plaintree.Client(service.url)
    ok(service.client.post(f"/models/{name}/import", content=model.to_json()), 201)
    options = {"now": "2024-06-03T07:00", "quantiles": [0.5], "interval": 0.8, "windows": SHIFTS}
    answers = model.predict(rows, **options)
    assert answers == ok(send_predict(service, name, rows, **options))["predictions"]
    for row, answer in list(zip(rows, answers, strict=True))[::11]:
        alone = ask(model, row, **options)
        assert alone == answer | {"prediction": pytest.approx(answer["prediction"])}
    assert problem(send_predict(service, name, rows, now="soon"), 422)["errors"][0]["field"] == "now"

    frame = model.predict(pl.DataFrame(rows, infer_schema_length=None), **options)
    assert frame["time_quantile_0.5"].dtype == pl.Datetime("us", "Europe/Amsterdam")
    medians = [answer["time"] and answer["time"]["quantiles"]["0.5"] for answer in answers]
    assert [moment and moment.isoformat() for moment in frame["time_quantile_0.5"]] == medians
    assert frame["window_early"].to_list() == [answer["windows"] and answer["windows"]["early"] for answer in answers]
    assert frame["outlook"].to_list() == [answer["outlook"] for answer in answers]
    assert pl.from_pandas(model.predict(pd.DataFrame(rows), **options)).equals(frame)
    assert client.predict(name, pl.DataFrame(rows, infer_schema_length=None), **options).equals(frame)

    (tmp_path / "fleet.json").write_text(json.dumps(rows))
    windows = ["night=../2024-06-03T06:00", "early=2024-06-03T06:00/2024-06-03T14:00", "2024-06-03T14:00/"]
    command = ["plaintree", "predict", "fleet.json", "--model", name, "--now", options["now"], "--interval", 0.8]
    command += ["--quantile", 0.5, *(f"--window={window}" for window in windows)]
    scored = pl.read_csv(
        io.StringIO(run(command, tmp_path, PLAINTREE_URL=service.url).stdout), infer_schema_length=None
    )
    assert scored["time_quantile_0.5"].to_list() == medians
    others = [name for name in frame.columns if not name.startswith("time_")]
    assert scored[others].rows() == frame[others].rows()

    inputs = [
        {"name": key, "shape": [len(rows)], "datatype": datatype, "data": [row[key] for row in rows]}
        for key, datatype in {"storm": "BOOL", "eta": "BYTES", "ata": "BYTES"}.items()
    ]
    parameters = {"quantiles": "0.5, 0.9", "interval": 0.8, "exceeds": 4, "now": options["now"]}
    reply = ok(service.client.post(f"/v2/models/{name}/infer", json={"inputs": inputs, "parameters": parameters}))
    tensors = {tensor["name"]: tensor for tensor in reply["outputs"]}
    for key in ("prediction", "prior_prediction", "quantile_0.5", "interval_low", "outlook"):
        assert tensors[key]["data"] == frame[key].to_list()
    assert tensors["time_quantile_0.5"]["data"] == [median or "" for median in medians]
    assert [tensors[key]["datatype"] for key in ("quantile_0.9", "exceeds_4", "time_zone")] == ["FP64", "FP64", "BYTES"]
    wrong = service.client.post(f"/v2/models/{name}/infer", json={"inputs": inputs, "parameters": {"quantiles": "2"}})
    assert (wrong.status_code, "quantiles" in wrong.text) == (422, True)
