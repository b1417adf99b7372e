import csv
import io
import random
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest

from plaintree.errors import InputError
from plaintree.files.read import read_file
from plaintree.table.encode import Encoder
from plaintree.table.frames import from_frame
from plaintree.table.options import ReadOptions
from plaintree.table.prepare import prepare
from plaintree.table.schema import Column, Schema, Target
from plaintree.table.spec import DataSpec
from plaintree.table.table import from_records

ZONE = "America/New_York"
SCHEMA = Schema(
    columns=(
        Column(name="n", type="number", decimal="."),
        Column(name="port", type="category", levels=("007", "7", "Malmö")),
        Column(name="ok", type="boolean"),
        Column(name="t", type="datetime", parts=("hour", "weekday", "month", "date"), time_zone=ZONE),
    ),
    target=Target(kind="numbers", names=("y",)),
)
ENCODER = Encoder(SCHEMA, range(7))


def instants(rng, count):
    return [datetime(1960, 1, 1, tzinfo=UTC) + timedelta(seconds=rng.uniform(0, 2.4e9)) for _ in range(count)]


def outcome(encoded):
    return np.nan_to_num(encoded.x, nan=-9e9).tolist(), encoded.unseen, [(f.row, f.field) for f in encoded.faults]


@pytest.mark.parametrize("count", [60, 2500])
def test_a_row_gets_the_same_numbers_alone_in_a_batch_and_in_a_file(count):
    rng = random.Random(count)
    odd = [None, "", "NA", " 4.9 ", "1,234.5", "1e3", "inf", "abc", "1_0", True, 10**400, "-.5", "(3)"]
    rows = [
        {
            "id": i,
            "n": rng.choice([rng.gauss(0, 1e6), rng.randint(-9, 9), rng.choice(odd)]),
            "port": rng.choice(["007", "7", 7, 7.0, " MALMO\u0308", "Hull", None, ""]),
            "ok": rng.choice([True, False, "TRUE", "no", 1, None, "maybe"]),
            "t": rng.choice([instant.isoformat(), instant.strftime("%d %b %Y %H:%M"), None, "soon"]),
        }
        for i, instant in enumerate(instants(rng, count))
    ]
    text = io.StringIO()
    csv.writer(text).writerows([rows[0], *(row.values() for row in rows)])
    batch = ENCODER.encode(rows)
    assert batch.faults
    assert batch.unseen
    np.testing.assert_array_equal(np.vstack([ENCODER.encode([row]).x for row in rows]), batch.x)
    for table in (from_records(rows), read_file(text.getvalue().encode())):
        assert outcome(ENCODER.encode(table)) == outcome(batch)
        np.testing.assert_array_equal(np.vstack([ENCODER.encode(part).x for part in table.slices(50)]), batch.x)


@pytest.mark.parametrize("decimal", [".", ","])
def test_the_shortcut_for_plain_numbers_agrees_with_the_reader(decimal):
    rng = random.Random(0)
    rows = [{"n": "".join(rng.choices("0112345..,,e-+ ", k=rng.randint(1, 7)))} for _ in range(5000)]
    column = Column(name="n", type="number", decimal=decimal, thousands=True)
    encoder = Encoder(Schema(columns=(column,), target=SCHEMA.target), [0])
    assert outcome(encoder.encode(from_records(rows))) == outcome(encoder.encode(rows))


@pytest.mark.parametrize("zone", ["UTC", "+05:30", ZONE])
def test_the_shortcut_for_plain_dates_agrees_with_the_reader(zone):
    rng = random.Random(0)
    parts = [
        ["0000", "0001", "1969", "2023", "2024", "9999"],
        ["-02-28", "-02-29", "-12-31", "-13-01", "-04-31", "-1-5"],
        ["", "T23:59:59", " 00:00:00", "T23:59:60", "T24:00:00", "T10:30", "T23:59:59.999999999", " 02:30:00.5"],
        ["", "", "Z", "+00:00", "+05:30", "-05:30", " "],
    ]
    rows = [{"t": "".join(map(rng.choice, parts))} for _ in range(3000)]
    column = Column(name="t", type="datetime", parts=("hour", "date"), time_zone=zone)
    encoder = Encoder(Schema(columns=(column,), target=SCHEMA.target), [0, 1])
    assert outcome(encoder.encode(from_records(rows))) == outcome(encoder.encode(rows))


def test_date_parts_agree_with_the_calendar():
    moments = instants(random.Random(0), 500)
    local = [moment.astimezone(ZoneInfo(ZONE)) for moment in moments]
    expected = [[t.hour, t.weekday(), t.month - 1, (t.date() - date(1970, 1, 1)).days] for t in local]
    encoder = Encoder(SCHEMA, range(3, 7))
    assert encoder.encode([{"t": moment.isoformat()} for moment in moments]).x[:, 3:].tolist() == expected
    assert encoder.encode(from_frame(pl.DataFrame({"t": moments}))).x[:, 3:].tolist() == expected


def test_faults_and_unseen_labels_name_their_row():
    encoder = Encoder(SCHEMA, [0, 1])
    bad = [{"n": cell, "port": "7"} for cell in (float("nan"), float("inf"), True, [1], "1,234")]
    encoded = encoder.encode([{" N ": 2, "Port": "ZZ"}, {"port": "7"}, *bad])
    assert encoded.x[0, 0] == 2
    assert [rows for notice, rows in encoded.notices.items() if "'ZZ'" in notice.message] == [[0]]
    assert outcome(encoded)[1:] == ({0: {1}}, [(row, "n") for row in range(1, 7)])
    assert not encoder.encode([{}], absent_as_missing=True).faults
    with pytest.raises(InputError, match="no column 'port'"):
        encoder.encode(read_file(b"n\n1\n"))


def scoring(training, text, fit_read=None, columns=None, **read):
    """The first feature of each row of a file, or None where it is at fault."""
    table = read_file(training.encode(), ReadOptions(**fit_read or {}))
    schema = prepare(table, DataSpec(target="y", columns=columns or {})).schema
    last = len(schema.features) - 1
    encoded = Encoder(schema, [last]).encode(read_file(text.encode(), ReadOptions(**read), like=schema))
    assert all(map(np.isnan, encoded.x[[fault.row for fault in encoded.faults], last]))
    return [None if row in encoded.first_faults() else value for row, value in enumerate(encoded.x[:, last])]


def test_the_date_order_of_training_holds_unless_another_is_stated():
    day_first, iso = "d,y\n31/01/2024,a\n01/02/2024,b\n", "d,y\n2024-01-31,a\n2024-02-01,b\n"
    april, march, christmas = 19816, 19786, 20082
    mixed = "d\n03/04/2024\n12/25/2024\n"
    assert scoring(day_first, mixed) == scoring(iso, mixed, {"date_order": "dmy"}) == [april, None]
    assert scoring(day_first, mixed, date_order="mdy") == scoring(iso, mixed) == [march, christmas]
    assert scoring(iso, "d\n03/04/2024\n") == [None]


@pytest.mark.parametrize(
    ("trained", "cells", "values"),
    [
        (["1.5", "1234"], ["1.234", "5"], [1.234, 5]),
        (["1.5", "1234"], ["1.234", "1,234", "7,5"], [None, 1.234, 7.5]),
        (["1,234.5", "2"], ["1,234"], [1234]),
        (["1,234.5", "2"], ["1,234", "7,5"], [None, 7.5]),
        (["1.234,5", "2"], ["1.234", "950"], [1234, 950]),
        (["1.234,5", "2"], ["1.234", "7.5"], [None, 7.5]),
        (["1,5", "2"], ["1.234"], [None]),
        (["950", "5000"], ["950", "5.000"], [950, None]),
        (["950", "5000"], ["1.234", "7,5"], [1234, 7.5]),
    ],
)
def test_no_other_row_changes_what_a_number_means(trained, cells, values):
    training = "n;y\n" + "".join(f"{cell};{y}\n" for cell, y in zip(trained, "ab", strict=True))
    assert scoring(training, "n;k\n" + "".join(f"{cell};k\n" for cell in cells)) == values


def test_a_stated_decimal_mark_holds():
    training, text = "n;y\n950;a\n5.000;b\n", "n;k\n5.000;k\n1,5;k\n2.5;k\n"
    assert scoring(training, text, {"decimal": ","}) == [5000, 1.5, None]
    assert scoring(training, text, columns={"n": {"decimal": "."}}) == [5, None, 2.5]
    assert scoring(training, text, {"decimal": ","}, decimal=".") == [5, 1.5, 2.5]
