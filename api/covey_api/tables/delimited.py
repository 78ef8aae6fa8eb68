"""Reads CSV and TSV."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import BinaryIO

from covey_api.tables.decoding import UNREADABLE, lines_of, undecodable
from covey_api.tables.header import HEAD_ROWS, find_header, require_certain, tabulate
from covey_api.tables.rows import MAX_ROW_CHARACTERS, Row, Table, refusal, tidy, too_long

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\ud800"  # no decoded text has it


def read_delimited(file: BinaryIO, encoding: str, wanted: Sequence[str]) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), 4 * MAX_ROW_CHARACTERS))
    declared = re.fullmatch(r'(?i)"?sep=([^\w"\n])"?[,; \t]*\n', next(lines_of(file, encoding), ""))

    def lines() -> Iterator[str]:
        return islice(lines_of(file, encoding), 1 if declared else 0, None)  # Excel shows no row for that line

    sample = _sample(lines())
    delimiter = _delimiter(sample, declared[1] if declared else _DELIMITERS, wanted)
    if not (head := _head(sample, delimiter)):
        raise refusal("The file is empty. It needs a header, and a row for each run.")
    header = find_header(head, wanted)
    require_certain(header, head, wanted)
    if len(header.row.cells) == 1:
        delimiter = _NO_DELIMITER
    rows = _records(lines(), delimiter, header.row, encoding)
    return tabulate(header.row, _as_wide_as(header.row, rows, delimiter))


def _sample(lines: Iterator[str]) -> list[str]:
    sample, size, filled = [], 0, 0
    for line in lines:
        sample.append(line)
        size, filled = size + len(line), filled + bool(line.strip())
        if size > MAX_ROW_CHARACTERS or filled > 2 * HEAD_ROWS:
            break
    return sample


def _head(sample: list[str], delimiter: str) -> list[Row]:
    records = enumerate(map(tidy, csv.reader(sample, delimiter=delimiter, skipinitialspace=delimiter != " ")), 1)
    return list(islice((Row(number, cells) for number, cells in records if any(cells)), HEAD_ROWS))


def _delimiter(sample: list[str], candidates: str, wanted: Sequence[str]) -> str:
    """Of the delimiters that give the wanted columns, the one that CleverCSV scores highest."""
    from clevercsv.detect_pattern import pattern_score
    from clevercsv.dialect import SimpleDialect

    text = "".join(sample)[:20_000].replace("\0", "").replace(UNREADABLE, "")

    def merit(delimiter: str) -> tuple[int, bool, float]:
        if not (head := _head(sample, delimiter)):
            return len(wanted) + 2, True, 0  # nothing but this delimiter
        header = find_header(head, wanted)
        splits = bool(header.found) and len(header.row.cells) > 1
        return header.found, splits, pattern_score(text, SimpleDialect(delimiter, '"', ""))

    return max(candidates, key=merit)


def _records(lines: Iterator[str], delimiter: str, header: Row, encoding: str) -> Iterator[Row]:
    """The rows below the header that are not empty."""
    number, size = 1, 0
    taken: list[str] = []

    def feed() -> Iterator[str]:
        nonlocal size
        for line in lines:
            taken.append(line)
            size += len(line)
            if size > MAX_ROW_CHARACTERS + 1:
                raise too_long(f"Row {number}" if len(taken) == 1 else f"Row {number}, which may lack a closing quote,")
            if UNREADABLE in line:
                raise undecodable(f"Row {number}", encoding)
            yield line

    source, spaces = feed(), delimiter != " "
    above = islice(csv.reader(source, delimiter=delimiter, skipinitialspace=spaces), header.number)
    below = csv.reader(source, delimiter=delimiter, skipinitialspace=spaces, strict=True)
    try:
        for record in chain(above, below):
            if len(taken) > 1 and _are_rows(taken, delimiter, len(header.cells)):
                raise refusal(
                    f"Row {number} opens a quote that takes in {len(taken) - 1} more line(s), which look like rows of "
                    "their own. Remove the quote. If it is all one cell, send the table as XLSX or JSONL."
                )
            if number > header.number and any(cells := tidy(record)):
                yield Row(number, cells)
            number, size = number + 1, 0
            taken.clear()
    except csv.Error:
        raise refusal(
            f"Row {number} has a quote that is not closed where its cell ends. "
            'Put quotes around the whole cell, and write each quote inside it as "".'
        ) from None


def _are_rows(lines: list[str], delimiter: str, width: int) -> bool:
    """Two stray quotes make valid CSV of the rows between them. In prose, a space follows the delimiter."""
    counts = {line.count(delimiter) - line.count(delimiter + " ") for line in lines}
    return counts == {width - 1} and width > 1 and width + len(lines) > 4


def _as_wide_as(header: Row, rows: Iterator[Row], delimiter: str) -> Iterator[Row]:
    """A row of another width has its values in the wrong columns, even if the cells left over are empty."""
    head = list(islice(rows, HEAD_ROWS))
    named = max(at for at, name in enumerate(header.cells, 1) if name)
    widths = {named, len(header.cells)}
    if all(len(row.cells) == named + 1 and not row.cells[-1] for row in head):
        widths.add(named + 1)
    for row in chain(head, rows):
        if len(row.cells) not in widths:
            fix = f"Put quotes around a cell that holds {delimiter!r}."
            if len(row.cells) < named:
                fix = "Add the missing cells, put quotes around a cell that holds a line break, or remove the row."
            raise refusal(
                f"Row {row.number}, which starts with {row.cells[0][:40]!r}, has {len(row.cells)} cell(s), "
                f"but the header in row {header.number} has {named}. {fix}"
            )
        yield row
