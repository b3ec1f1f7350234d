import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plant_adapters.files import tables
from plant_adapters.files.tables import csv_cell, read_rows, read_table

COLUMNS = {"name": ["room"], "temperature": ["dry bulb"], "note": []}
CLEAN = "name,temperature\nKüche,21.5\nhall,-3\n"


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN + "Total,18.5\n",
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", " "),
        "sep=;\r\nROOM;Dry-Bulb (°C);\r\nKüche;21,5;\r\n;;\r\nhall;−3,0;\r\n",
        "Rooms, level 2\n\n# Temperature | Name\n21.5 | Küche\n# later\ntemperature|name\n-3|hall",
        '"name", "temperature"\n"Küche", "21,5"\n"hall", "-3"\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(saved, content):
    table = read_table(saved(content), COLUMNS, required=["name", "temperature"])
    found = [(table.text(row, "name"), table.number(row, "temperature")) for row in table.rows]
    assert found == [("Küche", 21.5), ("hall", -3)]
    assert table.text(table.rows[0], "note") == ""


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("1.234;7", 1.234),
        ("1.234;0,5", 1234),
        ("1,234;0,5", 1.234),
        ("1,234;0.5", 1234),
        ("0,125;7", 0.125),
        ("1.234,5;7", 1234.5),
        ("1,234.5;7", 1234.5),
        ("1,234,567;7", 1234567),
        ("1 234,5;7", 1234.5),
        ("1,5E-3;7", 0.0015),
    ],
)
def test_a_number_follows_the_convention_of_its_file(saved, row, expected):
    table = read_rows(saved(row), ";")
    assert table.number(table.rows[0], 0) == expected


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("1,234", "ambiguous"),
        *((cell, "should be a number") for cell in ("nan", "1e999", "", "1_0", "1,2,3", "12 K")),
    ],
)
def test_a_bad_number_names_its_line_and_column(saved, cell, cause):
    table = read_table(
        saved(f"temperature;name\n\n{cell};hall\n"), COLUMNS, ["temperature", "name"]
    )
    with pytest.raises(ValueError, match=f"table.csv, line 3: temperature.*{cause}"):
        table.number(table.rows[0], "temperature")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("name,humidity\nhall,3\n", "no header row with the columns: 'temperature' or 'dry bulb'$"),
        ("", "no header row"),
        (b"PK\x03\x04\x00\x00", "not a text file"),
        ('name,temperature\n"hall,3\nattic,4\n', "line 2: a quote.*never closed"),
        (CLEAN + "x" * 200_000, "line 4"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(saved, content, cause):
    with pytest.raises(ValueError, match=f"table.csv.*{cause}"):
        read_table(saved(content), COLUMNS, ["name", "temperature"])


def test_a_number_cut_in_two_by_its_comma_is_not_read_as_its_first_half(saved):
    table = read_table(saved("name,temperature\nhall,21,5\n"), COLUMNS, ["temperature"])
    with pytest.raises(ValueError, match="line 2: has 3 cells, and the header 2"):
        table.number(table.rows[0], "temperature")


@pytest.mark.parametrize("first", ["#N/A", "#DIV/0!", "#NAME?", "####", "#12"])
def test_a_spreadsheets_error_is_no_comment(saved, first):
    table = read_table(saved(f"name,note\n# skip,this\n####\n{first},x\n"), COLUMNS, ["name"])
    assert [row.cells for row in table.rows] == [[first, "x"]]


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_ROWS", "MAX_CELLS"])
def test_a_file_past_a_limit_is_refused(saved, monkeypatch, limit):
    monkeypatch.setattr(tables, limit, 2)
    with pytest.raises(ValueError, match="than the limit"):
        read_rows(saved(CLEAN), ",")


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.sampled_from(",;\t|"),
    st.lists(st.lists(st.text('b ,;"\n', max_size=4).map("a{}b".format), min_size=2, max_size=2)),
)
def test_what_a_csv_writer_wrote_comes_back(tmp_path_factory, separator, rows):
    text, path = io.StringIO(), tmp_path_factory.getbasetemp() / "written.csv"
    csv.writer(text, delimiter=separator).writerows([["name", "note"], *rows])
    path.write_bytes(text.getvalue().encode())
    assert [row.cells for row in read_table(path, COLUMNS, ["name", "note"]).rows] == rows


@pytest.mark.parametrize("text", ["=SUM(A1)", "+1", "-2+3", "@cmd", "\t=1", "\r=1"])
def test_a_formula_is_written_as_text(text):
    assert csv_cell(text) == "'" + text


def test_other_cells_are_written_as_they_are():
    assert [csv_cell(value) for value in ("a=b", "", -2.5, None)] == ["a=b", "", -2.5, None]
