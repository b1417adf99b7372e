"""Polars and `csv` give the same rows, and the same faults."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plaintree.errors import InputError
from plaintree.files import delimited
from plaintree.files.read import read_file
from plaintree.table.options import ReadOptions
from tests.files.test_read import texts_of

PLAIN = st.sampled_from(["", "1", "a b", "é", "#", "NA", "\ufeffx", "x^", "2 ", "'", "\t", "\\"])
QUOTED = st.lists(st.sampled_from(['""', "a", ",", ";", "\n", "\r", "\r\n", " "]), max_size=3).map(
    lambda parts: f'"{"".join(parts)}"'
)
ODD = st.sampled_from([" a", "  ", ' "a"', '5"', '"a"b', '"', "\r", "\n", ",", ";"])


def outcome(text, separator, least_regular):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "_LEAST_REGULAR", least_regular)
        patch.setattr(delimited, "_CHUNK_CHARACTERS", 12)
        patch.setattr("plaintree.files.layout.HEAD_ROWS", 0)
        try:
            table = read_file(text.encode(), ReadOptions(separator=separator, header_row=1))
        except InputError as error:
            return str(error)
    return texts_of(table).rows(), table.origin


@settings(max_examples=150, deadline=None)
@given(st.data(), st.integers(1, 3), st.sampled_from(",;"), st.sampled_from(["\n", "\r\n"]))
def test_any_text(data, width, separator, newline):
    cells = st.one_of(PLAIN, QUOTED, *[ODD] * data.draw(st.booleans()))
    rows = data.draw(st.lists(st.lists(cells, min_size=width, max_size=width), min_size=1, max_size=8))
    text = "".join(separator.join(row) + newline for row in ["abc"[:width], *rows])
    assert outcome(text, separator, 4) == outcome(text, separator, 10**9)


def test_a_large_file_with_one_odd_row():
    lines = [f'{row},"a, {row}",' for row in range(150_000)]
    lines[140_000] = '7, "x",5" pipe'
    rows = texts_of(read_file("\n".join(["n,text,note", *lines]).encode())).rows()
    assert rows.pop(140_000) == ("7", "x", '5" pipe')
    assert rows == [(str(row), f"a, {row}", None) for row in range(150_000) if row != 140_000]
