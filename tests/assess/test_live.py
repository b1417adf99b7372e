import numpy as np

from plaintree.assess.live import LiveRows, measure_served
from tests.support import fit_rows, records


def test_warnings_about_served_rows_do_not_call_them_held_out():
    x = np.linspace(0, 1, 100)
    model, y = fit_rows(records(x=x, y=x > 0.5)), (x < 0.05).astype(np.float64)
    warnings = measure_served(LiveRows(model, model.outputs(x[:, None]), y[:, None], np.arange(100)))[1]
    assert [own.code for own in warnings] == ["no_skill", "rare_class"]
    assert all("served rows with an outcome" in own.message and "held-out" not in own.message for own in warnings)


def test_a_model_whose_chances_are_off_is_still_credited_for_its_ranking():
    x = np.linspace(0, 1, 400)
    model, y = fit_rows(records(x=x, y=x > 0.5)), ((x > 0.5) & (np.arange(400) % 5 == 0)).astype(np.float64)
    (warning,) = measure_served(LiveRows(model, model.outputs(x[:, None]), y[:, None], np.arange(400)))[1]
    assert warning.message.endswith(
        "Do not rely on it for chances. It does rank the rows usefully, with an AUC of 0.78."
    )
