from tests.exchange.runners import assert_same
from tests.support import UNPRUNED, fit_rows
from tests.table.test_codes import CODES, coded_rows, day, open_ended_rows


def test_exports_read_special_values_as_the_service_does(runner):
    model = fit_rows(coded_rows(), columns=CODES, params=UNPRUNED)
    assert model.used_features == [0, 1]
    assert_same(runner, model, coded_rows()[:15])


def test_exports_read_stand_in_dates_as_the_service_does(runner):
    rows = [row | {"starts": day(0)} for row in open_ended_rows("9999-12-31T23:59:59")[:100]]
    durations = {"term": {"start": "starts", "end": "ends"}}
    for feature in ("ends", "month of ends", "term"):
        model = fit_rows(rows, durations=durations, features=[feature], params=UNPRUNED)
        assert_same(runner, model, [*rows, {"starts": day(0), "ends": None}])
