"""What a request may ask for beside the prediction. Each reads the row for itself, so a plain request pays nothing."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from plaintree.errors import Fault
from plaintree.table.encode import Encoded, Encoder

Paths: TypeAlias = dict[str, Sequence[str | int]]
"""Parts of an answer as columns of a file: each one's name, and the keys that lead to its value."""


class Extra(ABC):
    encoder: Encoder
    columns: Paths

    def faults(self, encoded: Encoded) -> list[Fault]:
        return encoded.faults

    @abstractmethod
    def fields(self, encoded: Encoded) -> list[dict[str, Any]]:
        """What it adds to each row's answer."""


def read_for(
    extras: Sequence[Extra], read: Callable[[Encoder], Encoded], encoded: Encoded
) -> list[tuple[Extra, Encoded]]:
    """Each extra's own reading of the rows. Its faults and notices join those of `encoded`."""
    readings = [(extra, read(extra.encoder)) for extra in extras]
    for extra, own in readings:
        encoded.add_faults(extra.faults(own))
        for row, notices in own.notices.items():
            encoded.notices[row] = list(dict.fromkeys([*encoded.notices.get(row, ()), *notices]))
    return readings
