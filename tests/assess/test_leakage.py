import numpy as np
import pytest

from tests.support import fit_rows, records

RNG = np.random.default_rng(0)
FRAUD, CHANCE, AMOUNT = np.arange(600) % 10 == 0, RNG.random(600), RNG.uniform(1, 500, 600).round()
DELAY = RNG.normal(5, 10, 600).round(1)


def leaks(filled, y, value=AMOUNT):
    rows = records(
        amount=AMOUNT, note=[cell if has else None for cell, has in zip(value.tolist(), filled, strict=True)], y=y
    )
    return [warning.message for warning in fit_rows(rows).warnings if warning.code == "leakage"]


@pytest.mark.parametrize(
    ("filled", "y"),
    [
        (FRAUD, FRAUD),
        (FRAUD & (CHANCE < 0.3), FRAUD),
        (FRAUD | (CHANCE < 0.03), FRAUD),
        (~FRAUD, FRAUD),
        (FRAUD & (CHANCE < 0.4), FRAUD * AMOUNT),
        (DELAY > 15, DELAY),
    ],
)
def test_a_field_filled_for_one_outcome_is_a_leak(filled, y):
    for value in (AMOUNT, np.array(["a", "b"] * 300)):
        [message] = leaks(filled, y, value)
        assert message.startswith("'note' has ")


@pytest.mark.parametrize(
    ("filled", "y"),
    [
        (CHANCE < 0.3, FRAUD),
        (FRAUD | (CHANCE < 0.3), FRAUD),
        (~FRAUD & (CHANCE < 0.3), FRAUD),
        (DELAY + 60 * CHANCE > 45, DELAY),
    ],
)
def test_an_informative_gap_is_none(filled, y):
    assert leaks(filled, y) == []


@pytest.mark.parametrize(("value", "default"), [(AMOUNT, 0), (AMOUNT, -1), ("court", "none"), (True, False)])
def test_a_default_in_place_of_an_empty_cell_hides_no_leak(value, default):
    everywhere = np.ones(600, bool)
    [message] = leaks(everywhere, FRAUD, np.where(FRAUD & (CHANCE < 0.9), value, default))
    assert message.startswith("'note' differs from its usual value")
    for honest in (FRAUD & (CHANCE < 0.4), FRAUD | (CHANCE < 0.1)):
        assert leaks(everywhere, FRAUD, np.where(honest, value, default)) == []
