"""Targets that are mistakes, undeclared codes, and numbers that identify."""

import numpy as np
import pytest

from plaintree.errors import InputError
from plaintree.table.stand_ins import heaped_numbers, stand_in_numbers, wild_numbers
from plaintree.table.targets import encode_target
from tests.table.test_prepare import fit, table

HONEST = {
    "lognormal": lambda rng, n: rng.lognormal(5, 2, n).round(),
    "Pareto": lambda rng, n: (100 + 100 * rng.pareto(1.1, n)).round(),
    "claims": lambda rng, n: (rng.lognormal(7, 1.5, n) * (rng.random(n) < 0.08)).round(),
    "delays": lambda rng, n: (rng.normal(0, 8, n) + rng.exponential(120, n) * (rng.random(n) < 0.1)).round(),
    "days late": lambda rng, n: np.maximum(-1, rng.normal(1, 2, n)).round(),
    "capped": lambda rng, n: np.minimum(100 + 100 * rng.pareto(1.1, n), 2000).round(),
    "least fee": lambda rng, n: np.maximum(rng.normal(40, 20, n), 25).round(2),
    "tiers": lambda rng, n: rng.choice([5, 8, 10, 12, 15, 20, 25, 30, 50, 100, 250, 1000], n) * 1.0,
    "counts": lambda rng, n: rng.negative_binomial(0.3, 0.02, n) * 1.0,
    "prices": lambda rng, n: rng.choice([9, 19, 29, 49, 99, 149, 999], n) * 1.0,
    "salaries or none": lambda rng, n: (rng.normal(50_000, 900, n) * (rng.random(n) < 0.99)).round(),
}


def with_odd(odd, every):
    values = np.random.default_rng(0).uniform(10, 30, 300).round(1)
    values[7::every] = odd
    return values.tolist()


@pytest.mark.parametrize("kind", HONEST)
def test_honest_tails_pass(kind):
    rng = np.random.default_rng(0)
    for values in (HONEST[kind](rng, size) for size in (40, 300, 2000) for _ in range(20)):
        assert stand_in_numbers(values) + wild_numbers(values) + heaped_numbers(values) == []


@pytest.mark.parametrize(
    ("odd", "every"),
    [
        (214500, 300),
        (2145, 300),
        (-999, 25),
        (9999, 4),
        (-1, 20),
        (99, 25),
        (-1000, 25),
        (-777, 25),
        (-100, 20),
        (1000, 25),
        (123, 60),
    ],
)
def test_an_odd_target_is_named_and_can_be_omitted_or_kept(odd, every):
    source, rows = table(x=list(range(300)), y=[None, *with_odd(odd, every)[1:]]), list(range(7, 300, every))
    with pytest.raises(InputError, match=rf"has {odd} in rows? 7,.*`extreme_targets`") as raised:
        fit(source)
    assert [fault.row for fault in raised.value.faults] == rows[:20]
    assert fit(source, extreme_targets="keep").n_rows == 299
    for settings in ({"extreme_targets": "omit"}, {"columns": {"y": {"special": [odd]}}}):
        data = fit(source, **settings)
        assert sorted({*range(1, 300)} - {*data.x[:, 0]}) == rows
    assert np.isnan(encode_target(data.schema, source)[0][rows]).all()


def test_heaps_at_both_ends_and_below_a_long_tail():
    values = np.array(with_odd(-200, 25))
    values[3::30] = 500
    assert heaped_numbers(values) == [-200, 500]
    values = np.random.default_rng(0).lognormal(4, 1, 500)
    values[::25] = -200
    assert heaped_numbers(values) == [-200]


@pytest.mark.parametrize("count", [1, 4, 5, 8, 15])
def test_several_lost_decimal_points_are_all_found(count):
    prices = np.random.default_rng(0).uniform(1000, 6000, 500).round()
    prices[:count] *= 100
    assert wild_numbers(prices) == sorted(prices[:count])


@pytest.mark.parametrize("y", [["ok"] * 4, [0] * 4, [True, None, True, True]])
def test_one_class_is_refused(y):
    with pytest.raises(InputError, match=r"only the class ('ok'|0|true) in the"):
        fit(table(x=[1, 2, 3, 4], y=y))


def test_one_class_may_be_left_by_the_weights_and_flags_need_one_that_varies():
    with pytest.raises(InputError, match="only the class 'a'"):
        fit(table(x=[1, 2], w=[1, 0]), weight="w")
    source = table(x=[1, 2], a=["no", "no"], b=["yes", "yes"], c=["no", "yes"])
    with pytest.raises(InputError, match="only 'no', 'yes'"):
        fit(source, target=["a", "b"])
    assert fit(source, target=["a", "c"]).n_rows == 2


def test_undeclared_codes_are_pointed_out():
    source = table(months=[-9, -8, *range(8)] * 5 + [*range(8, 50)] + [-9, -8] * 20)
    assert "`columns.months.special` to [-9, -8]" in fit(source).notices[0].message
    assert not fit(source, columns={"months": {"special": []}}).notices
    assert not fit(table(delay=[-2, -1, 0, 0, 0, 1, 2, 3] * 20)).notices


def visits(name, count):
    rng = np.random.default_rng(0)
    return table(**{name: rng.integers(0, count, 900).tolist()}, at=list(range(900)))


@pytest.mark.parametrize("validation", [{}, {"time": "at"}, {"auto_group": False}])
@pytest.mark.parametrize("name", ["customer_id", "CardNumber", "terminal_no", "merchant", "acct_nbr"])
def test_an_identifier_is_no_quantity(name, validation):
    assert [column.name for column in fit(visits(name, 100), validation=validation).schema.columns] == ["at"]
    assert fit(visits(name, 12), validation=validation).schema.columns[0].type == "category"
    assert fit(visits(name, 100), validation=validation, features=[name]).schema.columns[0].type == "category"


@pytest.mark.parametrize("name", ["imo_number", "berth_no", "WagonNr", "chassis_no", "payer", "policyholder", "plate"])
def test_any_numbered_thing_is_an_identifier_however_busy_some_are(name):
    rng = np.random.default_rng(0)
    busy = 1 + rng.permutation(200)[rng.zipf(1.3, 900) % 200]
    for source in (visits(name, 100), table(**{name: busy.tolist()}, at=list(range(900)))):
        assert [column.name for column in fit(source).schema.columns] == ["at"]


def test_counts_and_places_in_a_sequence_stay_numbers():
    names = ["number of calls", "number_vmail_messages", "week_number", "install_no", "rooms_number"]
    falling = table(purchase_no=np.random.default_rng(0).geometric(0.08, 900).tolist())
    for source in (falling, *(visits(name, 52) for name in names)):
        data = fit(source)
        assert (data.schema.columns[0].type, data.notices) == ("number", ())


def test_amounts_with_such_names_stay_numbers():
    crowded = np.random.default_rng(0).exponential(12, 900).round().tolist()
    assert fit(table(Terminal=crowded)).schema.columns[0].type == "number"
    assert (
        fit(visits("customer_id", 100), columns={"customer_id": {"type": "number"}}).schema.columns[0].type == "number"
    )


def test_groups_that_recur_leave_nothing_to_train_on_in_time():
    with pytest.raises(InputError, match="About 100% of the earlier rows"):
        fit(visits("card", 20), validation={"group": "card", "time": "at"})
    assert fit(visits("card", 500), validation={"group": "card", "time": "at"}).notices[0].code == "groups_recur"
