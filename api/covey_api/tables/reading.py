"""Tells what kind of file an input is, and hands it to that kind's reader."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import PurePath
from typing import BinaryIO

from covey.errors import ApiError
from covey.media import media_type_of
from covey.templates import column_key
from covey_api.tables.archive import Archive
from covey_api.tables.decoding import encoding_of, lines_of
from covey_api.tables.delimited import read_delimited
from covey_api.tables.folder import read_folder
from covey_api.tables.jsonl import read_jsonl
from covey_api.tables.rows import DEFAULT_COLUMN, Row, Table, refusal

_FORMATS = "Save it as CSV, TSV, JSONL or XLSX."


def read_table(
    file: BinaryIO, name: str, wanted: Sequence[str], *, sheet: str | None = None, encoding: str | None = None
) -> Table:
    """Blocks, as do the rows, which read from `file` and may be refused too. `wanted` names the columns to look for."""
    guesses: list[str] = []
    with _refusing_damage("The file"):
        table = _read(file, PurePath(name).suffix.lower(), wanted, sheet or None, encoding or None, guesses)
    return Table(table.columns, _guarded(table.rows), table.folder, guesses)


def _read(
    file: BinaryIO, suffix: str, wanted: Sequence[str], sheet: str | None, encoding: str | None, guesses: list[str]
) -> Table:
    file.seek(0)
    start = file.read(64)
    archive = Archive(file) if start.startswith((b"PK\x03\x04", b"PK\x05\x06")) else None
    if archive and suffix != ".zip":
        parts = set(archive.namelist())
        if "xl/workbook.xml" in parts:
            from covey_api.tables.workbook import read_workbook

            return read_workbook(file, archive, wanted, sheet)
        if suffix or parts & {"[Content_Types].xml", "mimetype"}:
            raise refusal(f"The file is neither an XLSX workbook nor a folder named *.zip. {_FORMATS}")
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise refusal("The file is an old .xls workbook, or has a password. Save it as XLSX, with no password.")
    if sheet is not None:
        raise refusal("The file is not an XLSX workbook, so it has no sheets. Leave out `sheet`.")
    if archive:
        return read_folder(archive, encoding, guesses)
    if media_type_of(start):
        raise refusal("The file is a PDF or an image, not a table. Put it in a folder, and give the folder.")
    if not (encoding := encoding or encoding_of(file, "The file", guesses)):
        raise refusal(f"The file is not text or a workbook. {_FORMATS} If it is text, give its `encoding`.")
    first = next(filter(None, map(str.strip, lines_of(file, encoding))), "")
    if re.match(r"(?i)<(\?xml|!doctype|html|table)\b", first):
        raise refusal(f"The file is HTML or XML. {_FORMATS}")
    if first.startswith("```"):
        raise refusal("The file starts with a code fence. Remove the lines of ``` above and below the table.")
    return read_jsonl(file, encoding) if _is_jsonl(first, suffix, wanted) else read_delimited(file, encoding, wanted)


def _is_jsonl(first: str, suffix: str, wanted: Sequence[str]) -> bool:
    if suffix in (".jsonl", ".ndjson", ".json") or re.match(r'[\[\s]*\{\s*("|$)|\[$', first):
        return True
    # A JSON string is also a quoted header, but only the string gives the default column.
    string = re.fullmatch(r'"((?:[^"\\]|\\.)*+)"', first)
    needs_no_header = all(column_key(name) == DEFAULT_COLUMN for name in wanted)
    return bool(
        string and column_key(string[1]) != DEFAULT_COLUMN and needs_no_header and suffix not in (".csv", ".tsv")
    )


def _guarded(rows: Iterator[Row]) -> Iterator[Row]:
    with _refusing_damage("A later part of the file"):
        yield from rows


@contextmanager
def _refusing_damage(place: str) -> Iterator[None]:
    """The ZIP, XML and workbook libraries raise every kind of exception at a damaged file."""
    try:
        yield
    except ApiError:
        raise
    except Exception as error:
        cause = " ".join(str(error)[:200].split()) or type(error).__name__
        raise refusal(f"{place} is damaged or cut short ({cause}). Save it again.") from error
