"""A cell means in an export what it means to the service."""

from datetime import datetime, timedelta

import numpy as np
import pytest

from tests.exchange.runners import Python, SQLite, assert_same
from tests.support import UNPRUNED, fit_rows, predictions, records

MOMENTS = [datetime(2026, 3, 1) + timedelta(minutes=37 * i) for i in range(300)]


@pytest.mark.parametrize("zone", ["Z", "+05:30", "-08:00"])
def test_every_spelling_of_an_offset(runner, zone):
    cells = [moment.isoformat() + zone for moment in MOMENTS]
    model = fit_rows(records(x=cells, y=[moment.hour + 0.5 for moment in MOMENTS]), params=UNPRUNED)
    endings = ["", "Z", "+0200", "+00", "-03", "-09:30", ".999999+0545", ".5"]
    rows = [{"x": f"2026-03-05{middle}05:30:59{ending}"} for middle in "T " for ending in endings]
    rows += [{"x": "2026-03-05T23:45+02"}, {"x": "2026-03-05"}, {"x": None}]
    assert_same(runner if isinstance(runner, Python) else runner.with_types(datetime="text"), model, rows)


def test_a_time_of_day_keeps_its_minutes(runner):
    rows = records(x=[f"{8 + i // 60:02}:{i % 60:02}:00" for i in range(90)], y=[i > 20 for i in range(90)])
    model = fit_rows(rows)
    assert predictions(model, rows) == [row["y"] for row in rows]
    assert_same(runner if isinstance(runner, Python) else runner.with_types(datetime="time"), model, rows)


def test_a_narrow_float_is_the_number_that_it_prints_as(postgresql):
    model = fit_rows(records(x=[i % 21 / 100 for i in range(210)], y=[i % 21 > 10 for i in range(210)]))
    rows = [{"x": 0.1}, {"x": 0.11}, {"x": None}]
    assert_same(postgresql.with_types(number="real"), model, rows)
    assert_same(Python(), model, [{"x": np.float32(0.1)}])


def test_sqlite_reads_text_and_codes_or_refuses_them():
    rows = records(x=[-1, 0, 1, 2, None] * 20, mcc=[5411, 5812, 7995, 5411] * 25, y=list(np.arange(100) % 20 + 0.5))
    model, sqlite = fit_rows(rows, params=UNPRUNED), SQLite().with_types(number="TEXT", category="REAL")
    assert_same(sqlite, model, [*rows[:20], *({"x": cell, "mcc": 7995} for cell in ("NA", "", " 2", "1e0"))])
    with pytest.raises(sqlite.error, match="not a number"):
        sqlite.run(model, [{"x": "1,5", "mcc": 7995}])
    by_hour = fit_rows(records(x=[moment.isoformat() for moment in MOMENTS], y=[m.hour < 6 for m in MOMENTS]))
    with pytest.raises(sqlite.error, match="not a datetime"):
        sqlite.run(by_hour, [{"x": "05/03/2026 10:00"}])
