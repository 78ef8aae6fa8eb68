"""Workbooks and zipped folders."""

import io
import random
import zipfile
from contextlib import suppress
from datetime import date, datetime, time, timedelta

import openpyxl
import pytest
import xlsxwriter

from covey.errors import ApiError
from covey_api.tables import archive, read_table
from covey_api.tables.rows import MAX_ATTACHMENT_BYTES
from tests.batches.test_tables_text import cells, read, refusal

SHEET = "xl/worksheets/sheet1.xml"
PNG = b"\x89PNG\r\n\x1a\n\0\0"


def workbook(**sheets):
    """A cell is a value, or a value and its number format."""
    with xlsxwriter.Workbook(file := io.BytesIO()) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            if name == "hidden":
                sheet.hide()
            for number, row in enumerate(rows):
                for column, cell in enumerate(row):
                    value, shown = cell if isinstance(cell, tuple) else (cell, "General")
                    sheet.write(number, column, value, book.add_format({"num_format": shown}))
    return file.getvalue()


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as folder:
        for path, content in files.items():
            folder.writestr(path, content)
    return file.getvalue()


def edited(book, old, new):
    with zipfile.ZipFile(io.BytesIO(book)) as parts:
        files = {path: parts.read(path) for path in parts.namelist()}
    assert old in files[SHEET]
    return zipped(files | {SHEET: files[SHEET].replace(old, new)})


SHOWN = [
    ("007", "007"),
    ((501, "00000"), "00501"),
    ((5011234, "00000\\-0000"), "00501-1234"),
    ((501, "[<=99999]00000;00000-0000"), "00501"),
    ((42, '"INV-"0000'), "INV-0042"),
    ((1.5, "000.00"), "001.5"),
    ((1234.567, '#,##0.00 "USD"'), "1234.567"),
    ((5, "0\\ \\d\\a\\y\\s"), "5"),
    ((0.075, "0%"), "7.5%"),
    (1.1 * 1.1 - 1.2, "0.0100000000000002"),
    (0.1 + 0.7, "0.8"),
    (123456789012345, "123456789012345"),
    (1e21, "1000000000000000000000"),
    (1e-7, "0.0000001"),
    (True, "TRUE"),
    ((date(2024, 1, 31), "d/m/yy"), "2024-01-31"),
    ((datetime.fromisoformat("2024-01-31 09:30"), 22), "2024-01-31 09:30:00"),
    ((time(9, 30), "h:mm"), "09:30:00"),
    ((timedelta(hours=30), "[h]:mm"), "30:00:00"),
    (" a\r\nb _x000D_ ", "a\nb _x000D_"),
]


def test_a_cell_reads_as_the_text_that_it_stands_for():
    assert cells(workbook(data=[["a"], *([cell] for cell, _ in SHOWN)]), "a")[1:] == [[text] for _, text in SHOWN]


def test_the_table_is_found_in_its_sheet_under_its_title():
    table = [["Zip"], [], [None, "ID", "Zip"], [None, 1, "x"], [], [None, 2]]
    book = workbook(notes=[["Read me"], ["please"]], hidden=[["zip"], ["old"]], data=table)
    assert read(book, "zip", name="") == (["ID", "Zip"], [(4, ["1", "x"], None), (6, ["2", ""], None)])
    assert cells(book, "zip", sheet="Hidden") == [["zip"], ["old"]]
    assert "The sheets are: 'notes', 'hidden', 'data'" in refusal(book, sheet="other")


def test_of_two_sheets_that_fit_neither_is_dropped_silently():
    assert "sheets 'jan', 'feb'. Choose" in refusal(workbook(jan=[["a"], [1]], feb=[["a"], [2]]), "a")


def test_a_formula_gives_its_saved_result_and_is_refused_without_one():
    with xlsxwriter.Workbook(file := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        for row, result in enumerate(["a", 2, "#N/A"]):
            sheet.write_formula(row, 0, "=B1", None, result)
    assert cells(file.getvalue(), "a") == [["a"], ["2"], ["#N/A"]]
    book = openpyxl.Workbook()
    book.active.append(["a", "b"])
    book.active.append([1, "=A2"])
    book.save(file := io.BytesIO())
    assert "Row 2 of sheet 'Sheet' has a formula in column B" in refusal(file.getvalue(), "a")


@pytest.mark.parametrize("size", [b"A1", b"A1:XFD1048576"])
def test_the_size_that_a_sheet_declares_is_ignored(size):
    rows = [["a"], *([str(number)] for number in range(1500))]
    assert cells(edited(workbook(data=rows), b"A1:A1501", size), "a") == rows


def test_a_file_that_would_unpack_without_bound_is_refused(monkeypatch):
    book = workbook(data=[["a"], [1]])
    assert "longer than the limit" in refusal(edited(book, b"<v>1</v>", b"<v>1</v>" + b" " * 2**25), "a")
    assert "Entities" in refusal(edited(book, b"<worksheet ", b'<!DOCTYPE a [<!ENTITY b "c">]><worksheet '))
    monkeypatch.setattr(archive, "MAX_UNPACKED_BYTES", 1000)
    assert "unpacks to more than the limit" in refusal(book)


def test_a_damaged_workbook_is_refused_and_raises_nothing_else():
    book, chance = workbook(data=[["a"], [1]]), random.Random(1)
    assert "damaged" in refusal(edited(book, b"</sheetData>", b""))
    for _ in range(100):
        damaged = bytearray(book)
        damaged[chance.randrange(len(book))] ^= 0xFF
        with suppress(ApiError):
            assert cells(bytes(damaged), "a") == [["a"], ["1"]]


@pytest.mark.parametrize("name", ["in.zip", ""])
def test_a_folder_has_a_row_for_each_visible_file_in_natural_order(name):
    hidden = dict.fromkeys([".DS_Store", "__MACOSX/._a", ".git/config", "a/Thumbs.db", "a/"], b"\0")
    files = {"b10.txt": " Crème brûlée\r\n".encode("cp1252"), "b2.txt": "é".encode("utf-16"), "a/scan": PNG, "C.md": ""}
    table = read_table(io.BytesIO(zipped(hidden | files)), name, [])
    assert (table.folder, table.columns) == (True, ["file", "text"])
    assert list(table.rows) == [
        (1, ["a/scan", ""], PNG),
        (2, ["b2.txt", "é"], None),
        (3, ["b10.txt", " Crème brûlée\n"], None),
        (4, ["C.md", ""], None),
    ]
    assert table.guesses == ["Row 3, 'b10.txt', is not Unicode. Read as cp1252, it has 'Crème brûlée'."]


def test_a_name_that_macos_zipped_is_read_as_utf_8():
    assert cells(zipped({"eXX.txt": "x"}).replace(b"eXX", "e\u0301".encode()), name="a.zip")[1] == ["é.txt", "x"]


@pytest.mark.parametrize("encoding", [None, "cp1252"])
def test_a_file_that_a_model_cannot_take_is_refused_by_name(encoding):
    folder = zipped({"a.txt": "x", "b.xlsx": workbook(data=[])})
    assert "Row 2, 'b.xlsx', is not text" in refusal(folder, name="a.zip", encoding=encoding)


def test_an_attachment_past_the_limit_is_refused_by_name():
    folder = zipped({"big.png": PNG + bytes(MAX_ATTACHMENT_BYTES)})
    assert "'big.png' is larger than the limit of 20 MiB" in refusal(folder, name="a.zip")


def test_another_kind_of_document_is_not_taken_for_a_folder():
    assert "neither an XLSX workbook nor a folder" in refusal(zipped({"mimetype": "x"}), name="")
    assert "Strict Open XML" in refusal(zipped({"xl/workbook.xml": '<a xmlns="http://purl.oclc.org/ooxml/"/>'}))
