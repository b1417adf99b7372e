"""Numbers that are easy to read and to type into a calculator."""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal

DIGITS = 3
"""The most significant digits in a coefficient."""


def significant(number: float, digits: int = DIGITS) -> float:
    return float(f"{number:.{digits}g}")


def roundest(low: float, high: float) -> float:
    """The number from `low` to `high` with the fewest digits, and of those the nearest to the middle."""
    if low <= 0 <= high:
        return 0.0
    first, last = Decimal(repr(float(low))), Decimal(repr(float(high)))
    power = max(first.adjusted(), last.adjusted())
    while True:
        least = first.scaleb(-power).to_integral_value(ROUND_CEILING)
        most = last.scaleb(-power).to_integral_value(ROUND_FLOOR)
        if least <= most:
            fives = [digit for digit in range(int(least), int(most) + 1) if digit % 5 == 0]
            return float(Decimal(fives[0] if fives else (least + most) // 2).scaleb(power))
        power -= 1


def roundest_threshold(below: float, above: float) -> float:
    """The roundest number with `below <= threshold < above`."""
    return roundest(below, math.nextafter(above, -math.inf))


def within(number: float, tolerance: float) -> float:
    """The number to as few decimal places as keep it within the tolerance."""
    return round(float(number), -math.floor(math.log10(2 * tolerance))) + 0.0 if tolerance > 0 else float(number)
