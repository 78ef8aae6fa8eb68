"""CSV, TSV and JSONL, as people save them."""

import csv
import io
import subprocess
import sys
import tracemalloc
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from covey.errors import ApiError
from covey_api.tables import read_table
from covey_api.tables.rows import MAX_COLUMNS, MAX_ROW_CHARACTERS

CLEAN = 'id,Company Name,Zip\n001,Müller & Söhne,01234\n002,"O\'Neil, ""Café""\n€5",00501\n'
CELLS = [["001", "Müller & Söhne", "01234"], ["002", 'O\'Neil, "Café"\n€5', "00501"]]
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)


def read(data, *wanted, name="in.csv", **options):
    table = read_table(io.BytesIO(data.encode() if isinstance(data, str) else data), name, wanted, **options)
    return table.columns, list(table.rows)


def cells(data, *wanted, **options):
    columns, rows = read(data, *wanted, **options)
    return [columns, *(row.cells for row in rows)]


def refusal(data, *wanted, **options):
    with pytest.raises(ApiError) as caught:
        read(data, *wanted, **options)
    assert caught.value.code == "invalid_file"
    return caught.value.detail


def saved(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


TABLE = [["id", "Company Name", "Zip"], *CELLS]
VARIANTS = {
    **{name: CLEAN.encode(name) for name in ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]},
    **{f"delimiter {each!r}": saved(TABLE, delimiter=each) for each in ";\t|"},
    "cr": CLEAN.replace("\n", "\r"),
    "nfd": unicodedata.normalize("NFD", CLEAN),
    "sep line": "\ufeffsep=;\n" + saved(TABLE, delimiter=";"),
    "title": '"Q3" customers, by region\n\n' + CLEAN,
    "details": "Company Name;Acme\nExported;today\n" + saved(TABLE, delimiter=";"),
    "empty rows": CLEAN.replace("01234\n", "01234\n\n  \n,,\n") + ",,\n",
    "empty columns": saved([["", *row, ""] for row in TABLE]),
    "delimiter after each row": saved([TABLE[0], *([*row, ""] for row in CELLS)]),
    "spaces": CLEAN.replace("id,", " id , ").replace("002,", "002 , "),
    "joined files": CLEAN.replace("01234\n", "01234\n\ufeffID,company name,ZIP\n"),
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("wanted", [["company_name"], ["ID", "zip"], ["misspelt"]])
def test_a_file_as_people_save_it_reads_like_a_clean_one(variant, wanted):
    assert cells(VARIANTS[variant], *wanted, name="") == TABLE


def test_a_row_has_the_number_that_a_spreadsheet_shows():
    _, rows = read('sep=,\nTitle\n\na,b\n1,"x\ny"\n\n#2,C:\\\n', "a")
    assert rows == [(4, ["1", "x\ny"], None), (6, ["#2", "C:\\"], None)]


@pytest.mark.parametrize("wanted", [[], ["prompt"]])
def test_one_column_keeps_its_commas_and_semicolons(wanted):
    lines = ["prompt", "Hello, world", "a;b", "Prompt, please", "prompt", "one, two, three"]
    assert cells("\n".join(lines), *wanted) == [[line] for line in lines]


def test_the_header_settles_the_delimiter_when_the_cells_are_full_of_another():
    assert cells("id;tags\n1;a,b,c\n2;'d,e,f'\n", "tags") == [["id", "tags"], ["1", "a,b,c"], ["2", "'d,e,f'"]]


def test_columns_with_no_name_or_the_same_name_are_kept():
    assert cells(",a,b,b\n0,1,2,3\n", "a") == [["Column A", "a", "b", "b"], ["0", "1", "2", "3"]]


CODE_PAGES = {
    "cp1252": ["Åkesson AB", "Var är mitt paket?", "Ærø Færge", "København"],
    "cp1250": ["Żabka Polska", "Łódź", "Gdzie jest moja przesyłka?", "Proszę o fakturę"],
    "cp1254": ["Şişecam", "İstanbul", "Teşekkür ederim, sağ olun", "Eskişehir"],
    "cp932": ["株式会社山田", "東京", "荷物はどこですか"],
}


@pytest.mark.parametrize("encoding", CODE_PAGES)
def test_a_code_page_is_read_and_noted_as_a_guess_and_unicode_is_not(encoding):
    text = "\n".join(["input", *CODE_PAGES[encoding]])
    table = read_table(io.BytesIO(text.encode(encoding)), "", [])
    assert [row.cells[0] for row in table.rows] == CODE_PAGES[encoding]
    assert f"Read as {encoding}, it has {CODE_PAGES[encoding][0]!r}" in table.guesses[0]
    for data, named in [(text.encode(), None), (text.encode("utf-16"), None), (text.encode(encoding), encoding)]:
        assert read_table(io.BytesIO(data), "", [], encoding=named).guesses == []


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_accent_late_in_a_large_file_is_read(encoding):
    assert cells(("a,b\n" + f"1,{'x' * 100}\n" * 5000 + "2,Müller\n").encode(encoding), "a")[-1] == ["2", "Müller"]


def test_a_named_encoding_is_used():
    assert cells("a\nŁódź\n".encode("cp852"), "a", encoding="cp852") == [["a"], ["Łódź"]]
    assert "no encoding 'zlib'" in refusal("a\n1\n", encoding="zlib")
    assert "Row 3 has bytes that are not utf-8" in refusal(b"a\n1\ncaf\xe9\n", "a", encoding="utf-8")


BAD = {
    "Row 3 has a quote": 'a,b\n1,x\n2,"open\n3,y\n',
    "Row 2 has a quote": 'a,b\n1,"open\n2,"y"\n',
    "Row 2 opens a quote that takes in 2 more": 'a,b\n1,"open\n2,y\n3,5"\n',
    "Row 3, which starts with '2', has 3 cell": "a,b\n1,x\n2,Hello, world\n",
    "Row 2, which starts with '1', has 4 cell": "a,b,c\n1,Hello, world,\n2,x,y\n",
    "Row 2, which starts with '1', has 2 cell": "a,b,c\n1,broken\nline,x\n",
    "Row 2 has 'y' in column C": "a,b,\n1,x,y\n",
    "Row 4 looks like a row of totals": "a,b\nx,1\ny,2\nTotal,3\n",
    "Row 2 looks like a row of units": "a,b,c\ntext,kg,-\nx,1.5,2\n",
    "Row 3 looks like a row of units": "Title\na,b\n,[m/s²]\nx,1\ny,n/a\nz,3\n",
    "could be row 1 or row 3": "a,Acme\n\na,b\n1,2\n",
    "Row 2 is longer than the limit": "a\n" + "x" * (MAX_ROW_CHARACTERS + 1) + "\n",
    "Row 1 passes the limit of 1,000 columns": "a" + ",b" * MAX_COLUMNS,
    "is empty": " \n,,\n",
    "code fence": "```csv\na\n1\n```\n",
    "HTML or XML": "<html>\n<table>",
    "PDF or an image": b"%PDF-1.7\na,b\n",
    "old .xls workbook, or has a password": b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1",
    "not text": b"\x1f\x8b\x08\0\0\0\0\0\x01\x02",
    "damaged": b"PK\x03\x04 cut",
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_file_is_refused_with_its_row_and_cause(message):
    assert message in refusal(BAD[message], "a")


@pytest.mark.parametrize("first", ["Acme", "Sum up the report.", "My prompts\n\nprompt", "# exported today\nprompt"])
def test_the_first_line_of_one_column_is_not_dropped_unless_it_is_known_to_be_the_header(first):
    assert "could be the header, a title or the first input" in refusal(f"{first}\nHi\n")
    assert cells(f"{first}\nInput\nHi\n") == [["Input"], ["Hi"]]


@pytest.mark.parametrize("first", ["Acme,n/a,", "Acme,5,kg", "m,,"])
def test_a_first_row_with_a_gap_or_a_unit_of_its_own_is_data(first):
    assert len(cells(f"a,b,c\n{first}\nGlobex,7,g\nInitech,2,g\n", "a")) == 4


def test_jsonl_has_the_keys_of_all_its_lines_and_the_literal_text_of_its_values():
    lines = '{"id": 1.50, "Full Name": " \\ud800 "}\n\n{"full_name": null, "more": {"é": [1e3, true, null]}}\n"Hi"\n'
    columns, rows = read(lines, name="")
    assert columns == ["id", "Full Name", "more", "input"]
    assert [(row.number, row.cells) for row in rows] == [
        (1, ["1.50", "\ufffd", "", ""]),
        (3, ["", "", '{"é": [1e3, true, null]}', ""]),
        (4, ["", "", "", "Hi"]),
    ]


def test_json_strings_with_no_file_name_lose_no_line_to_a_header():
    assert (
        cells('"one"\n"two"\n', name="") == cells('"input"\n"one"\n"two"\n', name="") == [["input"], ["one"], ["two"]]
    )


BAD_LINES = {
    "is not JSON": '{"a": 1},',
    "starts a JSON array": "[1]",
    "is neither": "5",
    "has the key 'a' twice": '{"a": 1, "A": 2}',
    "is nested more than": '{"a":' + "[" * 100_000,
}


@pytest.mark.parametrize("message", BAD_LINES)
def test_a_bad_line_of_jsonl_is_refused_with_its_number(message):
    assert f"Row 2 {message}" in refusal('{"a": 0}\n' + BAD_LINES[message], name="in.JSONL")


@seeded
@given(
    st.lists(st.lists(st.text("ab é,;|\t'\"\\#", max_size=8), min_size=2, max_size=2), max_size=5),
    st.sampled_from(",;\t"),
)
def test_whatever_a_csv_writer_wrote_is_read_back(rows, delimiter):
    expected = [stripped for row in rows if any(stripped := [cell.strip() for cell in row])]
    assert cells(saved([["x", "y"], *rows], delimiter=delimiter), "y") == [["x", "y"], *expected]


@seeded
@given(st.binary() | st.text('a,;"\n\r\t{}:1é\0 ').map(str.encode), st.sampled_from(["", "a.jsonl"]), st.booleans())
def test_any_text_is_read_whole_or_refused_for_a_cause(data, name, named):
    try:
        columns, rows = read(data, *["a"] * named, name=name)
    except ApiError as error:
        assert error.__cause__ is None or data.startswith(b"PK")
    else:
        assert all(len(row.cells) == len(columns) and "".join(row.cells).encode() for row in rows)


@pytest.mark.parametrize("line", ["1,{}\n", '{{"1": "{}"}}\n'])
def test_memory_does_not_grow_with_the_file(line):
    read("a\n1\n", "a")
    file = io.BytesIO((line.format("a") + line.format("x" * 1000) * 10_000).encode())
    tracemalloc.start()
    try:
        assert sum(1 for _ in read_table(file, "", ["1"]).rows) >= 10_000
        assert tracemalloc.get_traced_memory()[1] < 3_000_000
    finally:
        tracemalloc.stop()
    assert not file.closed


def test_the_heavy_libraries_are_not_imported_until_they_are_needed():
    code = "import sys, covey_api.tables; print({'chardet', 'clevercsv', 'openpyxl', 'xlsxwriter'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
