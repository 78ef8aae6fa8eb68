import asyncio
import csv
import io
import tempfile
from decimal import Decimal

import openpyxl
import pytest

from covey_api.tables import csv_lines, write_table
from tests.batches.test_tables_text import cells


async def paged(*pages):
    for page in pages:
        yield page


async def written(format, header, *pages):
    return b"".join([chunk async for chunk in write_table(format, header, paged(*pages))])


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+1", "@SUM(A1)", " \n=1", "\tx", "\uff1d1", "-5\n=1"])
def test_text_that_could_start_a_formula_is_marked_as_text(text):
    assert next(csv.reader([csv_lines([[text]]).decode()])) == ["'" + text]


@pytest.mark.parametrize("text", ["-5", "-1.5", "a=b", "007", ""])
def test_other_text_is_left_alone(text):
    assert csv_lines([[text]]).decode() == f"{text}\r\n"


async def test_csv_is_streamed_a_page_at_a_time_in_the_form_that_excel_opens():
    pages = paged([['é "x"', "a;=1", None]], [[Decimal("1E-7"), -2.5, True], [10**20, "\ud800", "=A1"]])
    assert [chunk.decode() async for chunk in write_table("csv", ["=a", "b", "c"], pages)] == [
        "\ufeff'=a,b,c\r\n",
        '"é ""x""","a;=1",\r\n',
        "0.0000001,-2.5,TRUE\r\n100000000000000000000,\ufffd,'=A1\r\n",
    ]


async def test_in_xlsx_text_stays_text_and_numbers_keep_their_digits():
    texts = ["007", "=1+1", "{=A1}", "https://example.com", "<r><t>x</t></r>"]
    row = [*texts, 10**17 + 1, float("nan"), -5, 1.5, Decimal("0.000012"), True, None]
    sheet = openpyxl.load_workbook(io.BytesIO(await written("xlsx", ["=h"] * len(row), [row]))).active
    assert [cell.value for cell in sheet[2]] == [*texts, "100000000000000001", "NaN", -5, 1.5, 0.000012, True, None]
    assert "".join(cell.data_type for cell in sheet[2]) == "sssssssnnnbn"
    assert (sheet["A1"].data_type, sheet["A1"].font.bold, sheet.freeze_panes) == ("s", True, "A2")
    assert (sheet["J2"].number_format, sheet["D2"].hyperlink) == ("0.000000", None)


async def test_text_too_long_for_an_excel_cell_says_where_the_rest_is():
    _, [fits], [cut] = cells(await written("xlsx", ["a"], [["x" * 32_767], ["😀" * 20_000]]), "a")
    assert fits == "x" * 32_767
    assert cut.startswith("😀" * 16_000) and cut.endswith("The JSONL results have the whole text.]")
    assert len(cut.encode("utf-16-le")) <= 2 * 32_767


@pytest.mark.parametrize("format", ["csv", "xlsx"])
async def test_what_is_written_reads_back_the_same(format):
    header, rows = ["id", "Text"], [["001", 'a, "b"\nc; é 😀'], ["002", "\x01 _x000D_ <&>"], ["-5", ""]]
    assert cells(await written(format, header, rows[:1], [], rows[1:]), "id", name="") == [header, *rows]


async def test_an_export_that_is_abandoned_or_cancelled_leaves_no_files(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    chunks = write_table("xlsx", ["a"], paged([["x"]]))
    await anext(chunks)
    assert list(tmp_path.iterdir())
    await chunks.aclose()
    assert not list(tmp_path.iterdir())

    async def cancelling():
        asyncio.get_running_loop().call_soon(export.cancel)
        yield [["x"]] * 2000

    export = asyncio.ensure_future(anext(write_table("xlsx", ["a"], cancelling())))
    await asyncio.wait([export])
    assert export.cancelled() and not list(tmp_path.iterdir())
