"""Finds the header in a grid of cells, and fits the rows below to it."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice, pairwise
from statistics import multimode
from typing import NamedTuple

from covey.templates import column_key
from covey_api.tables.rows import DEFAULT_COLUMN, MAX_COLUMNS, Row, Table, refusal, too_wide

HEAD_ROWS = 100

_PLAINLY_NAMES = ("prompt", "question", "task", "query", "message", "text")
_NUMBER = re.compile(r"[-+$€£(]*\d[\d.,% )]*")
_TOTALS = re.compile(rf"(?i)((grand )?totals?|sum):?(\t{_NUMBER.pattern})+")
_UNIT = re.compile(
    r"(?i)[\[(].{1,20}[\])]|[%$€£¥]|°[cf]?|usd|eur|gbp|chf|jpy|cny|pcs|min|days|years"
    r"|[kmgtcµμ]?(g|m|s|h|l|t|b|v|w|wh|hz|pa)[²³23]?(/\w{1,3})?"
)


class Header(NamedTuple):
    row: Row
    found: int  # how many of the wanted names it has
    complete: bool
    rival: Row | None = None  # a later row with as good a claim


def find_header(head: Sequence[Row], wanted: Sequence[str]) -> Header:
    """`head` is the first rows that are not empty, and there is at least one."""
    keys = {column_key(name) for name in wanted or [DEFAULT_COLUMN]}
    found = [len(keys.intersection(column_key(cell[:1000]) for cell in row.cells[:MAX_COLUMNS])) for row in head]
    most = max(found)
    if not most:
        return Header(_likeliest(head), 0, False)
    best, rival = head[found.index(most)], None
    for at, (above, row) in enumerate(pairwise(head), 1):
        if found[at] == most and row.number > best.number and _keys(row.cells) != _keys(best.cells):
            wider = [_width(below) > _width(best) for below in head[at:]]
            if wider[0] and sum(wider[1:]) * 2 >= len(wider):
                best, rival = row, None  # a title, or a line such as "Company: Acme", had a wanted name too
            elif most > 1 or (row.number > above.number + 1 and _width(row) == _width(best)):
                rival = rival or row
    return Header(best, most, most == len(keys), rival)


def _keys(cells: list[str]) -> list[str]:
    return [column_key(cell) for cell in cells if cell]


def _width(row: Row) -> int:
    return next((index for index in range(len(row.cells), 0, -1) if row.cells[index - 1]), 0)


def _likeliest(head: Sequence[Row]) -> Row:
    """The first row that is as full as most, unless the rows below it vary as lines of prose do."""
    filled = [sum(map(bool, row.cells)) for row in head]
    usual = max(multimode(filled))
    start = next(index for index, count in enumerate(filled) if count >= usual)
    ragged = len({len(row.cells) for row in head[start:]}) > 1 and len(head[0].cells) == 1
    return head[0 if ragged and head[1].number == head[0].number + 1 else start]


def require_certain(header: Header, head: Sequence[Row], wanted: Sequence[str]) -> None:
    number, names = header.row.number, list(filter(None, header.row.cells))
    if header.rival:
        raise refusal(f"The header could be row {number} or row {header.rival.number}. Remove the one that is not.")
    if not (wanted or header.found or len(names) > 1 or column_key(names[0]) in _PLAINLY_NAMES):
        raise refusal(
            f"Row {number}, {names[0][:40]!r}, could be the header, a title or the first input. If it is the header, "
            f"use its name in a template. Otherwise put a row with the word {DEFAULT_COLUMN} above the first input."
        )
    below = [row for row in head if row.number > number]
    if below and _is_of_units(below[0], below[1:]):
        raise refusal(f"Row {below[0].number} looks like a row of units. Remove it, or move it down if it is data.")


def _is_of_units(row: Row, below: Sequence[Row]) -> bool:
    """It has no number, and has a unit above a column of numbers."""
    units = [at for at, cell in enumerate(row.cells) if _UNIT.fullmatch(cell)]
    columns = ([cell for each in below for cell in each.cells[at : at + 1] if cell] for at in units)
    numbers = (sum(bool(_NUMBER.fullmatch(cell)) for cell in column) * 2 > len(column) for column in columns)
    return not any(map(_NUMBER.fullmatch, row.cells)) and any(numbers)


def tabulate(header: Row, rows: Iterator[Row]) -> Table:
    """A column with no name is left out if it starts empty, and otherwise named by its letter."""
    names = header.cells[: _width(header)]
    if len(names) > MAX_COLUMNS:
        raise too_wide(f"Row {header.number}")
    head = list(islice(rows, HEAD_ROWS))
    kept = [at for at, name in enumerate(names) if name or any(any(row.cells[at : at + 1]) for row in head)]
    return Table([names[at] or f"Column {letter(at)}" for at in kept], _fit(chain(head, rows), names, kept))


def _fit(rows: Iterator[Row], names: list[str], kept: list[int]) -> Iterator[Row]:
    width, keys, last = len(names), _keys(names), None
    final = names[-1].casefold()
    for row in rows:
        cells = row.cells
        if len(cells) != width or len(kept) != width:
            cells = cells + [""] * (width - len(cells))
            row = Row(row.number, [cells[at] for at in kept])
            if row.cells.count("") - len(kept) != cells.count("") - len(cells):
                stray = next(at for at, cell in enumerate(cells) if cell and at not in kept)
                raise refusal(
                    f"Row {row.number} has {cells[stray][:40]!r} in column {letter(stray)}, which has no name in the "
                    "header. Name the column, or remove the value."
                )
        repeats_header = row.cells[-1].casefold() == final and len(kept) > 1 and _keys(cells) == keys
        if not repeats_header:
            yield (last := row)
    if last and _TOTALS.fullmatch("\t".join(filter(None, last.cells))[:1000]):
        raise refusal(f"Row {last.number} looks like a row of totals. Remove it, or move it up if it is data.")


def letter(index: int) -> str:
    return (letter(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)
