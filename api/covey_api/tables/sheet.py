"""Builds an XLSX file of one sheet on disk, a row at a time."""

from collections.abc import Sequence
from contextlib import ExitStack
from decimal import Decimal
from functools import cache
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

from covey.text import scrub
from covey_api.tables.rows import Cell

_CELL_UNITS = 32_767  # of UTF-16
_CUT = " [Cut: too long for an Excel cell. The JSONL results have the whole text.]"
_MEASURED_ROWS = 200


class Sheet:
    def __init__(self) -> None:
        self._files = ExitStack()
        self._next_row = 1

    def start(self, header: Sequence[str]) -> None:
        from xlsxwriter import Workbook

        folder = self._files.enter_context(TemporaryDirectory(prefix="covey-xlsx-"))
        self._file = self._files.enter_context(TemporaryFile(dir=folder))  # noqa: SIM115
        self._book = Workbook(self._file, {"constant_memory": True, "tmpdir": folder, "use_zip64": True})
        self._sheet = self._book.add_worksheet("Results")
        self._files.callback(self._sheet.row_data_fh.close)
        self._format = cache(lambda **properties: self._book.add_format(properties))
        self._widths = {column: len(name) for column, name in enumerate(header)}
        self._sheet.freeze_panes(1, 0)
        for column, name in enumerate(header):
            self._sheet.write_string(0, column, _fitted(name), self._format(bold=True, quote_prefix=True))

    def add(self, rows: Sequence[Sequence[Cell]]) -> None:
        for row in rows:
            for column, cell in enumerate(row):
                if cell is None or cell == "":
                    continue
                if self._write(self._next_row, column, cell):
                    raise ValueError("The table has more rows or columns than a sheet can hold.")
                if self._next_row <= _MEASURED_ROWS:
                    self._widths[column] = max(self._widths.get(column, 0), len(str(cell)))
            self._next_row += 1

    def _write(self, row: int, column: int, cell: str | float | Decimal) -> Any:
        if isinstance(cell, bool):
            return self._sheet.write_boolean(row, column, cell)
        if not isinstance(cell, str):
            number = Decimal(str(cell))
            if number.is_finite() and isinstance(cell, float):
                return self._sheet.write_number(row, column, cell)
            cell = f"{number:f}"
            if number.is_finite() and len(cell.lstrip("-0.").replace(".", "")) <= 15:
                # The general format shows an exponent for a long integer or a small cost.
                shown = "0." + "0" * min(len(cell.partition(".")[2]), 30)
                return self._sheet.write_number(row, column, float(number), self._format(num_format=shown.rstrip(".")))
        # The prefix keeps it text even after someone edits the cell.
        return self._sheet.write_string(row, column, _fitted(cell), self._format(quote_prefix=True))

    def finish(self) -> None:
        for column, width in self._widths.items():
            self._sheet.set_column(column, column, min(max(width + 2, 12), 60))
        self._book.close()
        self._file.seek(0)

    def read(self) -> bytes:
        return self._file.read(2**18)

    def discard(self) -> None:
        self._files.close()


def _fitted(text: str) -> str:
    text = str(scrub(text))
    if len(text) <= _CELL_UNITS // 2 or len(units := text.encode("utf-16-le")) <= 2 * _CELL_UNITS:
        return text
    return units[: 2 * (_CELL_UNITS - len(_CUT))].decode("utf-16-le", "ignore") + _CUT
