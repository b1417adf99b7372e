"""How much input is accepted."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    file_bytes: int = 512 * 2**20
    """Applies to the file as sent and to what it unpacks to."""
    columns: int = 5000
    classes: int = 500
