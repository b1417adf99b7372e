import numpy as np

from plaintree.assess.live import LiveRows, measure_served
from tests.support import fit_rows, records


def test_warnings_about_served_rows_do_not_call_them_held_out():
    x = np.linspace(0, 1, 100)
    model, y = fit_rows(records(x=x, y=x > 0.5)), (x < 0.05).astype(np.float64)
    warnings = measure_served(LiveRows(model, model.outputs(x[:, None]), y[:, None], np.arange(100)))[1]
    assert [own.code for own in warnings] == ["no_skill", "rare_class"]
    assert all("served rows with an outcome" in own.message and "held-out" not in own.message for own in warnings)
