"""Turns bytes into lines of text."""

import codecs
import io
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import BinaryIO

from covey_api.tables.rows import MAX_ROW_CHARACTERS, refusal

UNREADABLE = "\udfff"
codecs.register_error("covey_mark", lambda error: (UNREADABLE, getattr(error, "end", 0)))

_UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
_CODE_PAGES = [
    "cp1250",
    "cp1251",
    "cp1252",
    "cp1253",
    "cp1254",
    "cp1255",
    "cp1256",
    "cp932",
    "cp949",
    "gb18030",
    "big5",
]
_HEAD_START = {"cp1252": 0.015}  # a few accents fit many code pages equally well
_BLOCK = 1024


def encoding_of(file: BinaryIO) -> str | None:
    """None if the file is not text. Only blocks outside ASCII tell encodings apart, and they may come late."""
    import chardet

    file.seek(0)
    start = file.read(_BLOCK)
    file.seek(0)
    blocks = iter(lambda: file.read(_BLOCK), b"")
    sample = b"".join(islice((block for block in blocks if not block.isascii()), 33)) or start
    guesses = chardet.detect_all(
        sample.replace(b"\x1b", b" "),  # it takes a terminal's colour codes for binary data
        ignore_threshold=True,
        max_bytes=32 * _BLOCK,
        include_encodings=_UNICODE + _CODE_PAGES,
        compat_names=False,
    )
    return max(guesses, key=lambda guess: guess["confidence"] + _HEAD_START.get(guess["encoding"] or "", 0))["encoding"]


class _Borrowed(io.TextIOWrapper):
    def close(self) -> None:
        """A wrapper that is collected would close the caller's file."""


def lines_of(file: BinaryIO, encoding: str) -> Iterator[str]:
    """Undecodable bytes become `UNREADABLE`, and a line stops just past the limit: the caller knows the row to name."""
    file.seek(0)
    try:
        text = _Borrowed(file, encoding, "covey_mark")
    except (LookupError, ValueError):
        raise refusal(f"There is no encoding {encoding[:50]!r}. Use a name such as utf-8 or cp1252.") from None
    for line in iter(partial(text.readline, MAX_ROW_CHARACTERS + 2), ""):
        yield line.removeprefix("\ufeff")  # files that were joined have one each


def undecodable(place: str, encoding: str) -> Exception:
    return refusal(f"{place} has bytes that are not {encoding} text. Save the file as UTF-8, or give its `encoding`.")
