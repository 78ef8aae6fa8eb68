"""The shape of a table, whatever its file, and the limits on it."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

from covey.errors import ApiError, invalid
from covey.text import scrub

MAX_COLUMNS = 1000
MAX_ROW_CHARACTERS = 2**20
MAX_ATTACHMENT_BYTES = 20 * 2**20
MAX_UNPACKED_BYTES = 4 * 2**30

DEFAULT_COLUMN = "input"

Cell = str | int | float | Decimal | bool | None


class Row(NamedTuple):
    number: int
    cells: list[str]
    attachment: bytes | None = None


@dataclass
class Table:
    columns: list[str]
    rows: Iterator[Row]
    folder: bool = False
    guesses: list[str] = field(default_factory=list)
    """Of encodings, as sentences. It is complete once the rows have been read."""


def refusal(message: str) -> ApiError:
    return invalid(scrub(message), "invalid_file")


def too_long(place: str) -> ApiError:
    return refusal(f"{place} is longer than the limit of {MAX_ROW_CHARACTERS:,} characters. Shorten or split it.")


def too_wide(place: str) -> ApiError:
    return refusal(f"{place} passes the limit of {MAX_COLUMNS:,} columns. Remove those that you do not need.")


def tidy(cells: list[str]) -> list[str]:
    """The same cells, however they were typed and saved."""
    text = "".join(cells)
    if not text.isascii() or "\r" in text:
        cells = [unicodedata.normalize("NFC", scrub(cell)).replace("\r\n", "\n").replace("\r", "\n") for cell in cells]
    return [cell.strip() for cell in cells]
