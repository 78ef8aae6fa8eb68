"""Reads a zipped folder as one row for each file."""

import io
import re
import stat
import unicodedata
from contextlib import suppress
from zipfile import ZipInfo

from covey.media import media_type_of
from covey_api.tables.archive import Archive
from covey_api.tables.decoding import UNREADABLE, encoding_of, lines_of, undecodable
from covey_api.tables.rows import MAX_ROW_CHARACTERS, Row, Table, refusal, too_long

_HIDDEN = re.compile(r"(?i)(^|/)(\.(?!\.?/)|__MACOSX/|~\$|(thumbs\.db|desktop\.ini)$)")
_UTF8_NAME = 0x800


def read_folder(archive: Archive, encoding: str | None, guesses: list[str]) -> Table:
    members = [(_path(member), member) for member in archive.infolist()]
    files = [(path, member) for path, member in members if not path.endswith("/") and not _HIDDEN.search(path)]
    if not files:
        raise refusal("The folder has no files, or only hidden ones.")
    files.sort(key=lambda file: (_natural(file[0]), file[0]))
    rows = (_row(archive, number, *file, encoding, guesses) for number, file in enumerate(files, 1))
    return Table(["file", "text"], rows, folder=True)


def _path(member: ZipInfo) -> str:
    name = member.filename
    if not member.flag_bits & _UTF8_NAME:
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()  # macOS writes UTF-8 without saying so
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./") or "/"


def _natural(path: str) -> str:
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), path.casefold()).replace("/", "\0")


def _row(archive: Archive, number: int, path: str, member: ZipInfo, encoding: str | None, guesses: list[str]) -> Row:
    place = f"Row {number}, {path[:200]!r},"
    if stat.S_ISLNK(member.external_attr >> 16):
        raise refusal(f"{place} is a symbolic link. Put the file itself in the folder.")
    content = archive.read(member)
    if media_type_of(content):
        return Row(number, [path, ""], content)
    file = io.BytesIO(content)
    encoding = encoding or encoding_of(file, place, guesses)
    if not encoding or "\0" in (text := "".join(lines_of(file, encoding))):
        fix = "Convert or remove it." if encoding else "Convert or remove it, or if it is text, give its `encoding`."
        raise refusal(f"{place} is not text, a PDF, or a PNG, JPEG, GIF or WebP image. {fix}")
    if UNREADABLE in text:
        raise undecodable(place, encoding)
    if len(text) > MAX_ROW_CHARACTERS:
        raise too_long(place)
    return Row(number, [path, unicodedata.normalize("NFC", text)])
