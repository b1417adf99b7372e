import pytest

from tests.exchange.runners import assert_same
from tests.support import UNPRUNED, fit_rows
from tests.table.test_durations import DURATIONS, OSLO, calls

CHANGES = ["2024-10-27T02:30:00", "2024-03-31T02:30:00", "2024-03-31T12:00:00.75", None]
ROWS = [
    row | {"announced": CHANGES[i] if i < len(CHANGES) else row["announced"], "y": i + 0.5}
    for i, row in enumerate(calls())
]


@pytest.mark.parametrize("zones", [{}, OSLO])
def test_exports_compute_a_duration_as_the_service_does(runner, zones):
    model = fit_rows(ROWS, durations=DURATIONS, columns=zones, features=["notice", "delay"], params=UNPRUNED)
    assert_same(runner, model, ROWS)
