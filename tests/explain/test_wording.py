import numpy as np

from plaintree.explain.wording import exact, exact_each, rows_text, signed_amounts, signed_percents


def numbers_of_every_size():
    rng = np.random.default_rng(0)
    return (rng.normal(size=5000) * 10.0 ** rng.integers(-20, 20, 5000)).tolist()


def test_an_exact_number_is_pythons_shortest_text():
    for number in [*numbers_of_every_size(), 1e-4, 1e16, 9999999999999998.0, 5e-324, 12.0]:
        assert exact(number) == repr(number).removesuffix(".0")
    assert exact(-0.0) == "0"


def test_numbers_that_are_written_together_read_as_each_does_alone():
    for numbers in ([], [12.0], [*numbers_of_every_size(), -0.0, np.nan, 100.0, 10.01, 1e-4, 1e16]):
        assert exact_each(numbers) == [exact(number) for number in numbers]


def test_an_amount_has_its_sign_and_three_digits():
    assert signed_amounts([0.012345, -12.345, 12345.6, 2]) == ["+0.0123", "-12.3", "+12300", "+2"]


def test_a_change_of_probability_is_rounded_as_python_rounds_it():
    for change in np.random.default_rng(0).uniform(-1, 1, 5000).tolist():
        assert abs(change) < 0.0005 or signed_percents([change]) == [f"{change:+.1%}"]


def test_a_small_change_of_probability_is_not_shown_as_none():
    texts = signed_percents([0.00049, -0.000031, 1e-6, -9e-7])
    assert texts == ["+0.05%", "-0.003%", "+0.0001%", "under 0.0001%"]


def test_shared_rows_are_singular_if_they_are_printed_as_one():
    assert list(map(rows_text, [1, 1.02, 0.98, 1.2, 1200])) == ["1 row", "1 row", "1 row", "1.2 rows", "1,200 rows"]
