"""When two spellings are the same name or label."""

import difflib
import unicodedata
from collections.abc import Container, Iterable, Sequence

from plaintree.table.cells import listed, quoted

_INVISIBLE = str.maketrans({"\0": None, "\ufeff": None, "\u200b": None, "\xa0": " ", "\u202f": " "})


def tidy(text: str) -> str:
    """Without the differences that a reader cannot see."""
    if text.isascii() and "\0" not in text:
        return text.strip()
    return unicodedata.normalize("NFC", text.translate(_INVISIBLE)).strip()


def fold(text: str) -> str:
    """Also without letter case and typographic forms."""
    text = tidy(text)
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFKC", text).casefold().replace("’", "'").replace("–", "-")


class Headers:
    """Finds a column by its name, or by the only header that differs from it in case, spaces or Unicode form."""

    def __init__(self, headers: Iterable[str]) -> None:
        self._alike: dict[str, list[str]] = {}
        for header in headers:
            self._alike.setdefault(fold(str(header)), []).append(header)

    def find(self, name: str, taken: Container[str] = ()) -> str | None:
        """`taken` are the names of other columns, which cannot stand in for this one."""
        alike = self._alike.get(fold(name), [])
        if name in alike:
            return name
        alike = [header for header in alike if header not in taken]
        alike = [header for header in alike if tidy(header) == tidy(name)] or alike
        return alike[0] if len(alike) == 1 else None


def no_such_column(name: str, headers: Sequence[str]) -> str:
    folded = {fold(header): header for header in headers}
    near = difflib.get_close_matches(fold(name)[:200], folded, n=1)
    hint = f"Did you mean {quoted(folded[near[0]])}?" if near else f"Its columns are {listed(headers, 20)}."
    return f"The table has no column {quoted(name)}. {hint}"
