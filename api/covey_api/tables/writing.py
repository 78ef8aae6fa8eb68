"""Streams a result table, in which no text is ever a formula."""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from decimal import Decimal
from typing import Literal

from covey.text import scrub
from covey_api.tables.rows import Cell
from covey_api.tables.sheet import Sheet

Pages = AsyncIterator[Sequence[Sequence[Cell]]]

MEDIA_TYPES = {
    "csv": "text/csv; charset=utf-8",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}
XLSX_MAX_ROWS = 2**20 - 1  # below the header

# Excel in East Asia takes the full-width signs too.
_FORMULA = re.compile(r"[\t\r]|(?!-[0-9]+([.,][0-9]+)?\Z)[\s\0\ufeff]*[-=+@\uff0d\uff1d\uff0b\uff20]")
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')  # some spreadsheets split at a semicolon or tab as well


def _inert(text: str) -> str:
    """CSV text that no spreadsheet takes for a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


async def write_table(format: Literal["csv", "xlsx"], header: Sequence[str], pages: Pages) -> AsyncIterator[bytes]:
    async with aclosing(_csv(header, pages) if format == "csv" else _xlsx(header, pages)) as chunks:
        async for chunk in chunks:
            yield chunk


async def _csv(header: Sequence[str], pages: Pages) -> AsyncGenerator[bytes, None]:
    yield "\ufeff".encode() + csv_lines([header])
    async for page in pages:
        yield await asyncio.to_thread(csv_lines, page)


def csv_lines(rows: Iterable[Sequence[Cell]]) -> bytes:
    text: str = scrub("".join(",".join(map(_field, row)) + "\r\n" for row in rows))
    return text.encode()


def _field(cell: Cell) -> str:
    if isinstance(cell, str):
        cell = _inert(cell)
        return '"' + cell.replace('"', '""') + '"' if _NEEDS_QUOTES.search(cell) else cell
    if isinstance(cell, bool):
        return "TRUE" if cell else "FALSE"
    return "" if cell is None else _inert(f"{Decimal(str(cell)):f}")


async def _xlsx(header: Sequence[str], pages: Pages) -> AsyncGenerator[bytes, None]:
    # One thread, so that the files are removed only after a step that was cancelled has stopped using them.
    thread, sheet, run = ThreadPoolExecutor(1), Sheet(), asyncio.get_running_loop().run_in_executor
    try:
        await run(thread, sheet.start, header)
        async for page in pages:
            await run(thread, sheet.add, page)
        await run(thread, sheet.finish)
        while chunk := await run(thread, sheet.read):
            yield chunk
    finally:
        removed = run(thread, sheet.discard)
        thread.shutdown(wait=False)
        await asyncio.shield(removed)
