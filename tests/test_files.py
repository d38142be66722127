"""Tests of reading and writing tabular files."""

import datetime as dt
import gzip
import json
from itertools import chain
from pathlib import Path

import openpyxl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from skactive import Oracle
from skactive._data.canonical import unescape_formula
from skactive._io.header_detection import ReadOptions
from skactive._io.readers import read_table
from skactive._io.table import FileTable
from skactive._io.writers import write_table

PHRASES = ["I like it, a lot", "žádný; never again", 'a "fine" one', "two\nlines of it"]
TEXTS = [f"{phrase} {index}" for index, phrase in enumerate(PHRASES * 5)]
IDS = [f"00{index}" for index in range(len(TEXTS))]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_content(content, file_name="in.csv", **options):
    """Write ``content`` to a file, and read that file with the given ReadOptions."""
    path = Path(file_name)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(path, ReadOptions(**options))


def write_and_read(columns, file_name):
    """Write a dict from header to cells with ``write_table``, and read the file."""
    line_numbers = list(range(len(columns["id"])))
    table = FileTable(Path("in"), list(columns), list(columns.values()), line_numbers)
    write_table(table, Path(file_name), ",")
    return read_table(Path(file_name), ReadOptions())


def quote_cell(text):
    return '"' + text.replace('"', '""') + '"'


def format_rows(delimiter=","):
    """Return CSV lines with the columns ``IDS`` and ``TEXTS``."""
    rows = zip(IDS, TEXTS, strict=True)
    return "".join(f"{row_id}{delimiter}{quote_cell(text)}\n" for row_id, text in rows)


@pytest.mark.parametrize("headers", [("id", "text"), ("Ticket", "Wording"), (" ID ", "TEXT")])
@pytest.mark.parametrize("delimiter", [",", ";", "\t", "|", ", "])
@pytest.mark.parametrize(
    "template",
    [
        "{header}\n{rows}",
        "\ufeffMy export\r\n\r\n{header}\r\n{rows}\r\n",
        "My export{sep}\nSaved today{sep}\n{sep}\n{header}\n{sep}\n{rows}{sep}\n",
    ],
)
def test_read_csv_detects_delimiter_and_header(template, delimiter, headers):
    header = delimiter.join(headers)
    content = template.format(header=header, rows=format_rows(delimiter), sep=delimiter)

    table = read_content(content)

    assert table.names == [name.strip().lower() for name in headers]
    assert table.columns == [IDS, TEXTS]


def test_read_csv_uses_excel_delimiter_declaration():
    table = read_content("sep=;\nid;text\n" + format_rows(";"))

    assert table["text"] == TEXTS


def test_read_csv_decompresses_gzip():
    content = gzip.compress(f"id,text\n{format_rows()}".encode())

    assert read_content(content, "in.csv.gz")["text"] == TEXTS


def test_read_txt_with_tabs_in_utf16():
    content = "id\ttext\n" + format_rows("\t")

    table = read_content(content.encode("utf-16"), "in.txt", encoding="utf-16")

    assert table["text"] == TEXTS


def test_read_csv_reports_line_of_encoding_error():
    content = f"id,text\n{format_rows()}".encode("cp1252")

    with pytest.raises(UnicodeError, match="line 3"):
        read_content(content)


@pytest.mark.parametrize("prefix", ["text\n", "My export\n\nText\n", "wording\n", ""])
@pytest.mark.parametrize("format_text", [quote_cell, str])
def test_read_csv_keeps_sentences_in_one_column(prefix, format_text):
    sentences = [
        f"number {index} is fine" + ", or so I think" * (index % 3) for index in range(1, 30)
    ]

    table = read_content(prefix + "\n".join(map(format_text, sentences)))

    assert table.columns == [sentences]
    assert table.has_header == bool(prefix)


def test_read_csv_generates_missing_headers():
    table = read_content(format_rows())

    assert table.headers == ["column 1", "column 2"]
    assert table["column 2"] == TEXTS


def test_read_csv_keeps_first_row_with_numbers():
    table = read_content("red,1,5\nblue,2,6\n", separator=",")

    assert table.line_numbers == [1, 2]


def test_read_txt_returns_one_text_per_line():
    table = read_content("text\nsecond, line\n\n third\n", "in.txt")

    assert table.columns == [["text", "second, line", " third"]]


@pytest.mark.parametrize("cell", ["text", "No"])
def test_read_csv_keeps_data_row_with_header_like_cell(cell):
    table = read_content(f"1,the first text of all\n2,{cell}\n{format_rows()}")

    assert len(table) == 22
    assert not table.has_header


def test_read_csv_skips_title_with_delimiter():
    table = read_content(f"My export, May\nid,text\n{format_rows()}")

    assert table["text"] == TEXTS


@pytest.mark.parametrize("ambiguous_line", ["text", "No", "title,No"])
def test_read_csv_requires_option_for_ambiguous_third_line(ambiguous_line):
    column_count = len(ambiguous_line.split(","))
    lines = [",".join([f"this is text number {index}"] * column_count) for index in range(20)]
    content = "\n".join([*lines[:2], ambiguous_line, *lines[2:]])

    with pytest.raises(ValueError, match="line 3.*--no-header"):
        read_content(content)
    assert len(read_content(content, has_header=False)) == 21
    assert len(read_content(content, has_header=True)) == 18


def test_read_csv_requires_option_for_ambiguous_first_line():
    content = "apple\npear\nplum\nfig"

    with pytest.raises(ValueError, match="line 1.*--no-header"):
        read_content(content)
    assert len(read_content(content, has_header=False)) == 4
    assert len(read_content(content, has_header=True)) == 3


@pytest.mark.parametrize(
    ("malformed_line", "message"),
    [
        ('11,"never closed', "line 12: a quote"),
        ("11,one, two", "line 12: it has 3 cells"),
        ('11,"a" b', "line 12"),
    ],
)
@pytest.mark.parametrize("format_text", [quote_cell, str])
def test_read_csv_reports_malformed_line(malformed_line, message, format_text):
    lines = [f"{index}," + format_text(f"text number {index}") for index in range(1, 101)]
    lines[10] = malformed_line

    with pytest.raises(ValueError, match=message):
        read_content("\n".join(["id,text", *lines]))


@pytest.mark.parametrize(
    ("content", "file_name", "message"),
    [
        ("", "in.csv", "empty"),
        ("id,text\n", "in.csv", "no rows"),
        ('{"a": 1}\n{"a": \n', "in.jsonl", "line 2"),
        ("[1]", "in.jsonl", "line 1"),
        ("id,text", "in.xlsx", "not an Excel workbook"),
        ("id,text", "in.xls", "Save it as"),
        ("id,text", "in.parquet", "(?i)parquet"),
    ],
)
def test_read_table_rejects_invalid_file(content, file_name, message):
    with pytest.raises(ValueError, match=message):
        read_content(content, file_name)


@pytest.fixture
def workbook():
    """Return a workbook with a table below a title, and an empty second worksheet."""
    workbook = openpyxl.Workbook()
    rows = [
        ["My export"],
        [],
        [None, "id", "when"],
        [None, 1, dt.datetime(2024, 1, 2)],
        [],
        [None, 2],
    ]
    for row in rows:
        workbook.active.append(row)
    workbook.create_sheet("second")
    return workbook


def test_read_excel_skips_title_and_empty_worksheet(workbook):
    path = Path("in.xlsx")
    workbook.save(path)

    table = read_table(path, ReadOptions())

    assert table.headers == ["id", "when"]
    assert table.columns == [[1, 2], [dt.datetime(2024, 1, 2), None]]
    assert table.line_numbers == [4, 6]


def test_read_excel_requires_option_for_two_worksheets(workbook):
    path = Path("in.xlsx")
    workbook["second"].append(["a note"])
    workbook.save(path)

    with pytest.raises(ValueError, match="--worksheet"):
        read_table(path, ReadOptions())
    assert len(read_table(path, ReadOptions(worksheet="sheet"))) == 2
    assert len(read_table(path, ReadOptions(expected_headers=("when",)))) == 2


NON_BLANK_TEXTS = st.text(min_size=1).filter(str.strip)
SPECIAL_TEXTS = st.sampled_from(["=1+1", "_x0041_", ', "a",', "007"])


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "parquet", "jsonl"])
@given(st.lists(NON_BLANK_TEXTS | SPECIAL_TEXTS, min_size=1))
def test_write_table_preserves_text(suffix, texts):
    ids = [str(index) for index in range(len(texts))]

    table = write_and_read({"id": ids, "text": texts}, f"out.{suffix}")

    assert list(map(unescape_formula, table["text"])) == list(map(unescape_formula, texts))


FORMULA_COLUMNS = {
    "id": ["-5", "+1.5", "-", "x"],
    "=head": ["=1+1", "@SUM(A1)", " -2+3", "+cmd|' /C calc'!A0"],
}


def test_write_csv_escapes_formulas_but_not_numbers():
    table = write_and_read(FORMULA_COLUMNS, "out.csv")

    assert table["id"] == FORMULA_COLUMNS["id"]
    assert table.headers[1] == "'=head"
    assert table.columns[1] == [f"'{cell}" for cell in FORMULA_COLUMNS["=head"]]


def test_oracle_export_escapes_like_write_table():
    texts = [*FORMULA_COLUMNS["id"], *FORMULA_COLUMNS["=head"]]
    expected_table = write_and_read({"id": texts}, "expected.csv")
    oracle = Oracle(None, texts, known=["a"] * len(texts))

    oracle.export("export.csv")

    assert read_table(Path("export.csv"), ReadOptions())["item"] == expected_table["id"]


def test_write_excel_marks_formulas_as_text():
    table = write_and_read(FORMULA_COLUMNS, "out.xlsx")

    cells = chain.from_iterable(openpyxl.load_workbook("out.xlsx").active)
    assert table.columns == list(FORMULA_COLUMNS.values())
    assert {cell.data_type for cell in cells} == {"s"}


def test_write_excel_converts_or_rejects_unsupported_values():
    table = write_and_read({"id": [2**60, 5], "x": [float("nan"), 0.1]}, "out.xlsx")
    assert table.columns == [[str(2**60), 5], [None, 0.1]]

    with pytest.raises(ValueError, match="32,767"):
        write_and_read({"id": ["x" * 40_000]}, "long.xlsx")
    assert [path.name for path in Path().iterdir()] == ["out.xlsx"]


def test_write_table_preserves_parquet_types():
    columns = {
        "id": pa.array([1, None], pa.int16()),
        "tags": [["a"], []],
        "day": [dt.date(2024, 1, 2), None],
    }
    parquet.write_table(pa.table(columns), "in.parquet")
    table = read_table(Path("in.parquet"), ReadOptions()).with_columns({"label": ["x", None]})

    write_table(table, Path("out.parquet"), ",")
    write_table(table, Path("out.jsonl"), ",")

    written_table = parquet.read_table("out.parquet").select(list(columns))
    assert written_table.equals(parquet.read_table("in.parquet"))
    first_record = json.loads(Path("out.jsonl").read_text().splitlines()[0])
    assert first_record == {"id": 1, "tags": ["a"], "day": "2024-01-02", "label": "x"}
