from datetime import datetime, timedelta

import polars as pl
import pytest

from plaintree.errors import InputError
from plaintree.explain.report import evaluate
from plaintree.fitting import FitSpec, check
from plaintree.model.document import from_json, to_json
from plaintree.table.encode import Encoder
from plaintree.table.frames import from_frame
from plaintree.table.table import from_records
from tests.support import fit_rows, predictions

DURATIONS = {
    "delay": {"start": "announced", "end": "actual"},
    "notice": {"start": "sent", "end": "announced", "unit": "days"},
    "voyage": {"start": "sent", "end": "actual"},
}
OSLO = {name: {"time_zone": "Europe/Oslo"} for name in ("sent", "announced", "actual")}


def calls():
    """A call that is announced more than three days ahead is five hours late, and any other one."""
    rows = []
    for i in range(120):
        announced, days = datetime(2024, 3, 25) + timedelta(hours=3 * i), 1 + i * 7 % 6
        moments = announced - timedelta(days=days), announced, announced + timedelta(hours=5 if days > 3 else 1)
        rows.append({name: moment.isoformat() for name, moment in zip(OSLO, moments, strict=True)})
    return rows


def fit_calls(**fields):
    return from_json(to_json(fit_rows(calls(), "delay", **{"durations": DURATIONS} | fields)))


def test_what_is_known_only_on_arrival_is_no_feature():
    model = fit_calls()
    assert [column.name for column in model.schema.columns] == ["sent", "announced", "notice"]
    assert model.used_columns == ["sent", "announced"]
    rows = [{"sent": sent, "announced": "2025-01-10T08:00"} for sent in ("2025-01-09", "2025-01-02T00:00+01:00")]
    assert predictions(model, rows) == [1, 5]
    assert evaluate(model, from_records(calls())).metrics["mae"].value == 0
    with pytest.raises(InputError, match="Row 0, field sent"):
        predictions(model, [rows[0] | {"sent": "soon"}])


def test_a_duration_is_the_time_that_passed_when_the_clocks_change():
    rows = [
        {"sent": "2024-03-30T12:00:00", "announced": "2024-03-31T12:00:00"},
        {"sent": "2024-10-26T12:00:00", "announced": "2024-10-27T12:00:00"},
    ]
    spec = FitSpec(target="delay", durations=DURATIONS, columns=OSLO, features=["notice"])
    encoder = Encoder(check(from_records(calls()), spec).schema, [0])
    frame = pl.DataFrame(rows).select(pl.all().str.to_datetime())
    for encoded in (encoder.encode(rows), encoder.encode(from_records(rows)), encoder.encode(from_frame(frame))):
        assert encoded.x[:, 0].tolist() == [23 / 24, 25 / 24]


@pytest.mark.parametrize(
    ("duration", "cause"),
    [
        ({"sent": DURATIONS["delay"]}, "a column already"),
        ({"x": {"start": "sent", "end": "arival"}}, "arival"),
        ({"x": {"start": "sent", "end": "sent"}}, "Name two columns"),
    ],
)
def test_a_duration_that_cannot_be_computed_is_refused(duration, cause):
    with pytest.raises(InputError, match=cause):
        fit_calls(durations=DURATIONS | duration)
