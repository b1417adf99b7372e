"""Limits on the size of input, and their checks."""

from dataclasses import dataclass

from plaintree.errors import InputError, TooLargeError

MAX_CELL_LENGTH = 1000
"""Characters in a column's name, or in a cell that is read."""
MAX_CLASS_LENGTH = 200
"""Characters in a class, which every answer repeats."""


@dataclass(frozen=True)
class Limits:
    file_bytes: int = 512 * 2**20
    """Applies to the file as sent and to what it unpacks to."""
    columns: int = 5000
    classes: int = 500


def check_width(n_columns: int, limits: Limits) -> None:
    if n_columns > limits.columns:
        raise InputError(
            f"The table has {n_columns:,} columns, and the limit is {limits.columns:,}. Remove some columns."
        )


def check_bytes(size: int, limits: Limits, what: str = "The unpacked table") -> None:
    if size > limits.file_bytes:
        raise TooLargeError(
            f"{what} is larger than the limit of {limits.file_bytes:,} bytes. Send fewer rows or columns."
        )
