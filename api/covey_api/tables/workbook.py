"""Reads XLSX.

openpyxl finds the sheets and their formats. Its own cells will not do: they show a formula that was never calculated
as empty, lose escaped text, stop at a wrongly declared size, and take memory for each row.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import BinaryIO
from xml.etree.ElementTree import Element, TreeBuilder, XMLParser

from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import BUILTIN_FORMATS
from openpyxl.utils import column_index_from_string
from openpyxl.xml.constants import ARC_STYLE, ARC_WORKBOOK, SHARED_STRINGS, SHEET_MAIN_NS
from openpyxl.xml.functions import fromstring

from covey.templates import column_key
from covey_api.tables.archive import Archive, unpacks_too_far
from covey_api.tables.header import HEAD_ROWS, find_header, letter, require_certain, tabulate
from covey_api.tables.numbers import formatter, plain
from covey_api.tables.rows import (
    MAX_COLUMNS,
    MAX_ROW_CHARACTERS,
    MAX_UNPACKED_BYTES,
    Row,
    Table,
    refusal,
    tidy,
    too_long,
    too_wide,
)

MAX_SHARED_TEXT_BYTES = 512 * 2**20

_VALUE, _FORMULA, _INLINE, _TEXT, _RUN = (f"{{{SHEET_MAIN_NS}}}{tag}" for tag in ("v", "f", "is", "t", "r"))
_ESCAPE = re.compile("_x([0-9A-Fa-f]{4})_")
_EAST_ASIAN_DATES = dict.fromkeys([*range(27, 37), *range(50, 59)], "yyyy-mm-dd")  # built in, but not to openpyxl


def read_workbook(file: BinaryIO, archive: Archive, wanted: Sequence[str], sheet: str | None) -> Table:
    if b"purl.oclc.org/ooxml" in archive.read(ARC_WORKBOOK):
        raise refusal("The file is a Strict Open XML workbook. Save it as an ordinary Excel workbook.")
    book = _Book(file, archive)
    names = book.visible
    if sheet is not None:
        alike = [name for name in book.paths if column_key(name) == column_key(sheet)]
        if not (names := [sheet] if sheet in alike else alike):
            raise refusal(f"There is no sheet {sheet[:100]!r}. The sheets are: {_listed(list(book.paths))}.")
    headers, merits = {}, {}
    for name in names:
        if head := book.head(name):
            headers[name] = header = find_header(head, wanted)
            merits[name] = header.found, head[-1] is not header.row
    if not headers:
        raise refusal(f"There is nothing in {_listed(names) or 'a visible sheet'}. Choose another `sheet` or file.")
    top = max(merits.values())
    best, *rivals = [name for name in merits if merits[name] == top]
    if rivals and (headers[best].complete or not wanted):
        raise refusal(f"The table could be in any of the sheets {_listed([best, *rivals])}. Choose one with `sheet`.")
    header = headers[best]
    require_certain(header, book.head(best), wanted)
    return tabulate(header.row, (row for row in book.rows(best) if row.number > header.row.number))


def _listed(names: list[str]) -> str:
    return ", ".join(repr(name[:60]) for name in names[:50])


class _Book:
    def __init__(self, file: BinaryIO, archive: Archive) -> None:
        reader = ExcelReader(file, read_only=True, keep_links=False)
        reader.archive = self._archive = archive
        reader.read_manifest()
        reader.read_workbook()
        sheets = [(sheet, link) for sheet, link in reader.parser.find_sheets() if link.Type.endswith("/worksheet")]
        self.paths: dict[str, str] = {sheet.name: link.target for sheet, link in sheets}
        self.visible: list[str] = [sheet.name for sheet, _ in sheets if sheet.state == "visible"]
        self._strings = []
        if part := reader.package.find(SHARED_STRINGS):
            if archive.getinfo(path := part.PartName[1:]).file_size > MAX_SHARED_TEXT_BYTES:
                limit = MAX_SHARED_TEXT_BYTES >> 20
                raise refusal(f"The workbook has more than the limit of {limit} MiB of text. Save the sheet as CSV.")
            self._strings = [_text(item) for item in self._children(path, "{*}sst")]
        self._formats = {}
        if ARC_STYLE in reader.valid_files:
            styles = fromstring(archive.read(ARC_STYLE))
            codes = BUILTIN_FORMATS | _EAST_ASIAN_DATES
            codes |= {int(each.get("numFmtId")): each.get("formatCode") for each in styles.iterfind("{*}numFmts/*")}
            formats = {number: formatter(code, reader.wb.epoch) for number, code in codes.items()}
            for index, style in enumerate(styles.iterfind("{*}cellXfs/*")):
                self._formats[str(index)] = formats.get(int(style.get("numFmtId", 0)), plain)

    def head(self, sheet: str) -> list[Row]:
        return list(islice(self.rows(sheet), HEAD_ROWS))

    def rows(self, sheet: str) -> Iterator[Row]:
        """Those that are not empty."""
        number = total = 0
        for row in self._children(self.paths[sheet], "*/{*}sheetData"):
            number = int(row.get("r") or number + 1)
            cells: list[str] = []
            column = 0
            for cell in row:
                column = column_index_from_string(at.rstrip("0123456789")) if (at := cell.get("r")) else column + 1
                if (value := self._value(cell)) is None:
                    raise refusal(
                        f"Row {number} of sheet {sheet[:60]!r} has a formula in column {letter(column - 1)} that was "
                        "never calculated. Open the workbook in a spreadsheet program, and save it."
                    )
                if value:
                    if column > MAX_COLUMNS:
                        raise too_wide(f"Row {number} of sheet {sheet[:60]!r}")
                    cells += [""] * (column - len(cells))
                    cells[column - 1] = value
            if (size := sum(map(len, cells))) > MAX_ROW_CHARACTERS:
                raise too_long(f"Row {number} of sheet {sheet[:60]!r}")
            if (total := total + size) > MAX_UNPACKED_BYTES:  # any number of cells can share one long text
                raise unpacks_too_far()
            if any(cells := tidy(cells)):
                yield Row(number, cells)

    def _value(self, cell: Element) -> str | None:
        kind, value = cell.get("t", "n"), cell.findtext(_VALUE)
        if kind == "inlineStr" and (inline := cell.find(_INLINE)) is not None:
            return _text(inline)
        if not value:
            return "" if cell.find(_FORMULA) is None or (kind, value) == ("str", "") else None
        if kind == "s":
            return self._strings[int(value)]
        if kind == "n":
            return self._formats.get(cell.get("s", "0"), plain)(value)
        if kind == "b":
            return "TRUE" if value in ("1", "true") else "FALSE"
        return value.removesuffix("T00:00:00").replace("T", " ") if kind == "d" else _unescape(value)

    def _children(self, path: str, parent: str) -> Iterator[Element]:
        """Each child of one element, dropped from the tree once it is whole."""
        builder = _Builder()
        top, parser, held = builder.start("top", {}), XMLParser(target=builder), 0
        with self._archive.open(path) as part:
            while chunk := part.read(2**14):
                parser.feed(chunk)
                held += len(chunk)
                found = top.find(parent)
                if found is not None and found not in (top[0], *top[0][-1:]):
                    break  # the parent has ended, and links or merged ranges of any size may follow
                if found is not None and len(found) > 1:
                    yield from found[:-1]
                    del found[:-1]
                    held = 0
                if held > 16 * MAX_ROW_CHARACTERS:
                    raise too_long("A row of the workbook")
            else:
                parser.close()
        yield from top.iterfind(f"{parent}/*")


class _Builder(TreeBuilder):
    def doctype(self, *declaration: str | None) -> None:
        raise ValueError("Entities could expand without bound.")


def _text(item: Element) -> str:
    """Plain or in runs, but without the phonetic guide that Japanese text comes with."""
    return _unescape(item.findtext(_TEXT) or "".join(run.findtext(_TEXT, "") for run in item.findall(_RUN)))


def _unescape(text: str) -> str:
    if "_x" not in text:
        return text
    units = _ESCAPE.sub(lambda match: chr(int(match[1], 16)), text)
    return units.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
