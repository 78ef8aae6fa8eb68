"""Turns bytes into lines of text."""

import codecs
import io
import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import BinaryIO

from covey_api.tables.rows import MAX_ROW_CHARACTERS, refusal

UNREADABLE = "\udfff"
codecs.register_error("covey_mark", lambda error: (UNREADABLE, getattr(error, "end", 0)))

_CANDIDATES = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp932", "cp949", "gb18030", "big5"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "iso8859-9"),
)
_PHRASE = re.compile(r"[\w ]{0,20}[^\0-\x7f][\w ]{0,20}")


def encoding_of(file: BinaryIO, place: str, guesses: list[str]) -> str | None:
    """None if the file is not text. No bytes prove a code page, so one is noted in `guesses`, for a person to judge."""
    import chardet

    file.seek(0)
    start = file.read(1024)
    file.seek(0)
    blocks = iter(partial(file.read, 1024), b"")
    sample = b"".join(islice((block for block in blocks if not block.isascii()), 200)) or start  # Accents may be late.
    found = chardet.detect(sample, include_encodings=_CANDIDATES, prefer_superset=True, compat_names=False)["encoding"]
    if found and not found.startswith("utf") and not sample.isascii():
        phrases = dict.fromkeys(phrase.strip() for phrase in _PHRASE.findall(sample[:10_000].decode(found, "replace")))
        guesses.append(f"{place} is not Unicode. Read as {found}, it has {', '.join(map(repr, islice(phrases, 3)))}.")
    return found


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
