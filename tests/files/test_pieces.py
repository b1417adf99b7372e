"""A file read in pieces gives what it gives when read whole."""

import polars as pl
import pytest

from plaintree.errors import InputError
from plaintree.files.read import SpooledTable, read_file, read_pieces
from plaintree.table.limits import Limits
from plaintree.table.options import ReadOptions
from tests.support import UNPRUNED, fit_rows, scored_file

ROWS = [{"load": 100.5 * i, "day": f"2024-{i % 12 + 1:02}-{i % 11 + 1:02}", "y": i % 12 + i / 40} for i in range(300)]
MODEL = fit_rows(ROWS, params=UNPRUNED)
LINES = [f"{row['load']},{row['day']}" for row in ROWS]
FILES = {
    "a title, totals and notes": "Report\n\nport,load,day\n"
    + "".join(f"Hull,{line}\n" for line in LINES)
    + "Total,4507425,\n\nSource: the port\n",
    "line breaks and quotes in fields": "load,day,note\n"
    + "".join(f'{line},"one\n""two""\nthree"\n{line},5" pipe\n' for line in LINES),
    "spellings that only the last row proves": "load;day\r\n" + "1,234;01/02/2024\r\n" * 300 + "7,5;01/31/2024\r\n",
    "an unnamed column that starts late": "load,day,\n" + "".join(f"{line},\n" for line in LINES) + f"{LINES[0]},é\n",
    "many blank rows": "load,day\n" + "\n".join(LINES) + "\n," * 2000,
}


@pytest.fixture(autouse=True)
def _some_pieces_on_disk(monkeypatch):
    monkeypatch.setattr("plaintree.files.read.HELD_BYTES", 5000)


def scored(table):
    return scored_file(MODEL, table)


def spooled(path):
    pieces = list(read_pieces(path, ReadOptions(), Limits(), piece_bytes=400))
    assert len(pieces) > 4
    return SpooledTable(pieces, path.parent)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252"])
@pytest.mark.parametrize("text", FILES.values(), ids=FILES)
def test_text(text, encoding, tmp_path):
    (path := tmp_path / "file").write_bytes(text.encode(encoding))
    assert scored(spooled(path)) == scored(read_file(path))


def test_parquet(tmp_path):
    pl.DataFrame(ROWS).write_parquet(path := tmp_path / "file")
    assert scored(spooled(path)) == scored(read_file(path))


@pytest.mark.parametrize(("line", "cause"), [("1,2,3", " has 3 fields"), ("x,", ", field load")])
def test_an_error_names_the_place_in_the_whole_file(line, cause, tmp_path):
    (path := tmp_path / "file").write_text(
        "\n".join(["Report", "load,day", "", *LINES[:150], ",", *LINES[150:200], line, *LINES])
    )
    with pytest.raises(InputError, match=rf"Row 200 \(line 205 of the file\){cause}"):
        scored(spooled(path))
