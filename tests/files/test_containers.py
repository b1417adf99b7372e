"""A value means the same in every container: one table gives one model and the same answers, however it is sent."""

import csv
import io
import json
import random
import uuid
import zipfile
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import plaintree
from plaintree.errors import InputError
from plaintree.files.read import read_file
from plaintree.table.options import ReadOptions
from plaintree.table.prepare import prepare
from plaintree.table.spec import DataSpec
from tests.files.test_read import texts_of, workbook, written

pytestmark = pytest.mark.filterwarnings("ignore::plaintree.PlaintreeWarning")
START = datetime(2024, 1, 1)


def makers(rng):
    """For each kind of column, a function from a number in [0, 1) to a value that rises or changes with it."""
    zone = timezone(timedelta(minutes=rng.choice([-480, 60, 330, 0])))
    codes, keys = rng.sample(range(4000, 8000), 12), [rng.randrange(2 * 10**17, 10**18) for _ in range(4)]
    return {
        "amount": lambda u: round(5000 * u - 100, 2),
        "count": lambda u: int(40 * u),
        "narrow": lambda u: np.float32(round(u, 1)),
        "exact": lambda u: Decimal(f"{900 * u:.2f}"),
        "share": lambda u: f"{round(100 * u, 1):g}%",
        "port": lambda u: ["Oslo", "Gävle", "O'Hare", 'Bari, "IT"', "a\nb"][int(5 * u)],
        "zip": lambda u: ["00501", "02134", "10001", "90210"][int(4 * u)],
        "diagnosis": lambda u: ["038.9", "345.1", "345.10", "008.45"][int(4 * u)],
        "mcc": lambda u: codes[int(12 * u)],
        "batch": lambda u: keys[int(4 * u)],
        "employed": lambda u: ["< 1 year", "1 year", *(f"{n} years" for n in range(2, 10)), "10+ years"][int(11 * u)],
        "member": lambda u: u > 0.5,
        "opened": lambda u: date(1940, 1, 1) + timedelta(days=int(20_000 * u)),
        "sent": lambda u: START + timedelta(days=rng.randrange(99), seconds=int(86400 * u)),
        "paid": lambda u: (START + timedelta(days=rng.randrange(99), seconds=int(86400 * u))).replace(tzinfo=zone),
        "gate": lambda u: time(6 + int(3 * u), rng.randrange(60)),
        "call": lambda u: timedelta(seconds=int(3000 * u) + 1),
    }


def random_table(seed):
    rng = random.Random(seed)
    every = makers(rng)
    # Each seed starts at other kinds, so that a few seeds meet them all.
    names = [*list(every)[seed % 4 :: 4], *rng.sample(list(every), 2)]
    draws = {name: [rng.random() for _ in range(240)] for name in names}
    gaps = {name: rng.choice([0, 0.08]) for name in draws}
    columns = {name: [None if rng.random() < gaps[name] else every[name](u) for u in draws[name]] for name in draws}
    scores = np.mean(list(draws.values()), axis=0)
    targets = [scores.round(3).tolist(), ["yes" if s > 0.5 else "no" for s in scores], (scores > 0.5).tolist()]
    return {"row": list(range(240)), **columns, "y": targets[seed % 3]}


def as_text(cell):
    if isinstance(cell, timedelta):
        return str(cell).zfill(8)
    return cell.isoformat() if isinstance(cell, date | time) else str(cell)


def as_json(cell):
    if isinstance(cell, np.float32 | Decimal):
        return float(str(cell))
    return as_text(cell) if isinstance(cell, date | time | timedelta) else cell


def sheet_cell(sheet, name, cell):
    """As a person would have it: percentages and padded codes are numbers with a format."""
    shown = openpyxl.cell.Cell(sheet, value=None)
    if cell is not None and name in ("share", "zip"):
        shown.value = float(Decimal(cell[:-1]) / 100) if name == "share" else int(cell)
        shown.number_format = "0.0%" if name == "share" else "00000"
    elif cell is not None:
        shown.value = as_text(cell) if name in ("paid", "batch") else as_json(cell) if name == "narrow" else cell
    return shown


def containers(columns, folder, mark):
    names, rows = list(columns), list(zip(*columns.values(), strict=True))
    records = [dict(zip(names, map(as_json, row), strict=True)) for row in rows]
    (folder / "t.json").write_text(json.dumps(records))
    with (folder / "t.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([names, *([mark if c is None else as_text(c) for c in row] for row in rows)])
    book = openpyxl.Workbook()
    for row in [names, *([sheet_cell(book.active, *pair) for pair in zip(names, row, strict=True)] for row in rows)]:
        book.active.append(row)
    book.save(folder / "t.xlsx")
    pq.write_table(arrow := pa.table(columns), folder / "t.parquet", row_group_size=100)
    in_polars = {name: [cell and as_text(cell) for cell in columns[name]] for name in {"paid"} & {*names}}
    return {
        "records": records,
        **{suffix: folder / f"t.{suffix}" for suffix in ("json", "csv", "xlsx", "parquet")},
        "pandas": arrow.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get),
        "polars": pl.from_arrow(pa.table(columns | in_polars)),
    }


def said(answers):
    if not isinstance(answers, list):
        answers = answers.to_dicts() if isinstance(answers, pl.DataFrame) else answers.to_dict("records")
    return [(answer["prediction"], answer["reason"]) for answer in answers]


@pytest.mark.parametrize("seed", range(8))
def test_every_pairing_of_containers_gives_the_same_model_and_answers(seed, tmp_path):
    tables = containers(random_table(seed), tmp_path, mark=["", "NULL", "?"][seed % 3])
    settings = {"algorithm": "cart", "params": {"cp": 0, "min_samples_leaf": 3}, "validation": {"folds": 0}}
    models = {name: plaintree.fit(table, "y", progress=False, **settings) for name, table in tables.items()}
    documents = {name: json.loads(model.to_json()) for name, model in models.items()}
    expected = said(models["records"].predict(tables["records"]))
    assert len(models["records"].columns) >= len(tables["records"][0]) - 3
    for name, model in models.items():
        for part in ("schema", "trees"):
            assert documents[name][part] == documents["records"][part], name
        for other, table in tables.items():
            assert said(model.predict(table)) == expected, (name, other)


def parquet(table):
    return read_file(written(lambda file: pq.write_table(table, file)))


def test_parquet_keeps_keys_orders_and_the_columns_that_can_be_used():
    key = uuid.UUID("5f0c2a1e-9b7d-4c33-8a41-0d6e2b9f7a10")
    frame = pd.DataFrame(
        {
            "size": pd.Categorical(["L", "S"], ["S", "M", "L"], ordered=True),
            "branch": pd.Categorical([3, 1]),
            "quarter": pd.period_range("2024", periods=2, freq="Q"),
            "y": pd.Categorical([0, 1]),
        },
        index=pd.Index([7.5, 9.5], name="position"),
    )
    table = pa.Table.from_pandas(frame).append_column("key", pa.array([key.bytes, None], pa.uuid()))
    table = parquet(table.append_column("hash", pa.array([b"\xff\x00", b"\x01"])).append_column("tags", [[[1], []]]))
    assert texts_of(table)["key", "hash"].rows() == [(str(key), "ff00"), (None, "01")]
    data = prepare(table, DataSpec(target="y", ignore=["key", "hash"]))
    assert [(c.name, c.type, c.levels) for c in data.schema.columns] == [
        ("size", "ordinal", ("S", "M", "L")),
        ("branch", "category", ("1", "3")),
    ]
    assert data.schema.target.classes == ((0, 1),)
    assert [notice.message.split()[0] for notice in data.notices] == ["'quarter'", "'position'", "'tags'"]


def test_parquet_keeps_long_decimals_and_far_dates():
    far = pa.array([datetime(9999, 12, 31), datetime(2024, 1, 31)])
    table = parquet(
        pa.table(
            {
                "key": pa.array([238471920384756101, 100], pa.decimal128(38, 10)),
                "day": pa.array([2**31 - 1, 19753], pa.date32()),
                "amount": pa.array([Decimal("0.10"), Decimal("100.00")]),
            }
        )
    )
    assert list(table.head(2)[1].values()) == ["100", "2024-01-31", 100]
    assert list(table.head(2)[0].values()) == ["238471920384756101", "a date beyond the years 1 to 9999", 0.1]
    spark = written(lambda file: pq.write_table(pa.table({"at": far}), file, use_deprecated_int96_timestamps=True))
    assert read_file(spark).head(1) == [{"at": "9999-12-31T00:00:00"}]


def test_the_index_of_joined_frames_is_no_feature():
    frame = pd.concat([pd.DataFrame({"x": [0.5, 1.5] * 10, "y": ["a", "b"] * 10})] * 5)
    data = prepare(read_file(frame.to_csv().encode()), DataSpec(target="y"))
    assert [column.name for column in data.schema.columns] == ["x"]


def test_an_enum_keeps_its_order_through_parquet():
    frame = pl.DataFrame({"size": pl.Series(["L", "S"], dtype=pl.Enum(["S", "M", "L"]))})
    assert read_file(written(frame.write_parquet)).columns["size"].dtype == frame["size"].dtype


def with_format(values, code):
    book = openpyxl.Workbook()
    book.active.append(["x", "y"])
    for index, value in enumerate(values):
        book.active.append([value, "ab"[index % 2]])
        book.active.cell(index + 2, 1).number_format = code
    return written(book.save)


@pytest.mark.parametrize(
    ("code", "numbers", "cells"),
    [
        ("0%", [0.07, 0.95], ["7%", "95%"]),
        ("0.0%;[Red]-0.0%", [0.07, 0.95], ["7%", "95%"]),
        ('0.00"%"', [0.07, 0.95], [0.07, 0.95]),
        ("00000;@", [501, 90210], ["00501", "90210"]),
        ("000.0", [38.9, 8.45], ["038.9", 8.45]),
        ("00000\\-0000", [5011234, 902101234], ["00501-1234", "90210-1234"]),
    ],
)
def test_a_sheets_numbers_are_read_as_they_are_shown(code, numbers, cells):
    assert [row["x"] for row in read_file(with_format(numbers, code)).head(2)] == cells


def test_a_percentage_is_a_fraction_only_where_training_had_fractions(tmp_path):
    (path := tmp_path / "t.xlsx").write_bytes(with_format([0.07, 0.95], "0%"))

    def fitted(scale):
        rows = [{"x": i * scale, "y": i > 50} for i in range(100)]
        return plaintree.fit(rows, "y", algorithm="cart", validation={"folds": 0}, progress=False)

    assert said(fitted(0.01).predict(path)) == said(fitted(0.01).predict([{"x": 0.07}, {"x": "95%"}]))
    with pytest.raises(InputError, match="without a unit, not '7%'"):
        fitted(1).predict(path)
    # A model of format 1 does not say, and was trained on a sheet's stored numbers.
    stored = json.loads(fitted(0.01).to_json())
    del stored["schema"]["columns"][0]["fractions"]
    assert plaintree.load(json.dumps(stored).encode()).predict(path)["prediction"].to_list() == [False, True]


@pytest.mark.parametrize("stand_in", [b"<v />", b"<v>0</v>", b""])
def test_a_formula_without_a_value_is_refused_where_it_is_used(stand_in):
    rows = [["x", "y", "double"], *([i, "ab"[i % 2], f"=2*A{i + 2}"] for i in range(9)), ["Total", None, "=SUM(C:C)"]]
    with zipfile.ZipFile(io.BytesIO(workbook(data=rows))) as source, zipfile.ZipFile(file := io.BytesIO(), "w") as copy:
        for name in source.namelist():
            copy.writestr(name, source.read(name).replace(b"<v />", stand_in).replace(b"<v></v>", stand_in))
    table = read_file(file.getvalue())
    assert prepare(table, DataSpec(target="y", ignore=["double"])).n_rows == 9
    with pytest.raises(InputError, match=r"Row 0 \(line 2 of the file\): The cell is a formula without"):
        prepare(table, DataSpec(target="y"))


@pytest.mark.parametrize("last", [["Total", 45], ["A-17", 3, "a"], [True, 3, "a"], [datetime(2024, 1, 1), 3, "a"]])
def test_a_first_column_may_mix_numbers_and_text(last):
    table = read_file(workbook(data=[["id", "x", "y"], *([i, i, "ab"[i % 2]] for i in range(10)), last]))
    assert table.n_rows == 10 + (last[0] != "Total")


ROWS = [[f"{i % 20}", ["Киев", "Рига"][i % 2], ["no", "yes"][i % 20 > 9 and i % 2]] for i in range(80)]
NAMED = [["n", "city", "y"], *ROWS]


def joined(rows, separator=",", encoding="utf-8"):
    return "".join(separator.join(row) + "\n" for row in rows).encode(encoding)


@pytest.mark.parametrize(
    ("content", "read"),
    [
        (joined(NAMED, "~"), {"separator": "~"}),
        (joined(NAMED, encoding="cp1251"), {"encoding": "cp1251"}),
        (joined(NAMED, encoding="utf-16-le"), {"encoding": "utf-16-le"}),
        (joined([["Old", "names", "here"]] * 70 + NAMED), {"header_row": 71}),
        (workbook(other=[["a", "b"], [1, 2]], wanted=NAMED), {"sheet": "wanted"}),
        (joined(ROWS), {"header_row": 0}),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else str(value),
)
def test_the_options_of_a_fit_serve_a_file_like_it_and_spoil_no_other(content, read, tmp_path):
    names = [f"column {n}" for n in (1, 2, 3)] if read == {"header_row": 0} else NAMED[0]
    (like := tmp_path / "like").write_bytes(content)
    (plain := tmp_path / "plain").write_bytes(joined([names, *ROWS]))
    fitted = plaintree.fit(like, names[2], read=read, algorithm="cart", validation={"folds": 0}, progress=False)
    model = plaintree.load(fitted.to_json())
    for path in (like, plain):
        assert model.predict(path)["prediction"].to_list() == [row[2] for row in ROWS]


def test_columns_without_names_must_keep_their_places():
    table = read_file(joined([row[::-1] for row in ROWS]), ReadOptions(header_row=0))
    schema = prepare(table, DataSpec(target="column 1")).schema
    with pytest.raises(InputError, match="2 columns without names, and the training file had 3"):
        read_file(joined([row[1::-1] for row in ROWS]), like=schema)


@pytest.mark.parametrize("header", ["0,1,2", "2022,2023,2024", "850,852,y", "port,2023,2024"])
def test_names_may_be_numbers(header):
    first, last = "Hull" if header[0] == "p" else "0.5", "ab" if header[-1] == "y" else "12"
    body = "".join(f"{first},{i % 5}.5,{last[i % 2]}\n" for i in range(20))
    assert read_file(f"{header}\n{body}".encode()).names == header.split(",")
