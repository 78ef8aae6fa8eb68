"""Turns a folder, or rows in memory, into a file to upload. The same content always gives the same bytes."""

import json
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from covey.errors import invalid
from covey.text import scrub


def pack(rows: Path | Iterable[Any]) -> tuple[str, BinaryIO]:
    """A name, and an open file. Blocks."""
    if isinstance(rows, Path) and rows.is_file():
        return rows.name, rows.open("rb")
    file = tempfile.TemporaryFile()  # noqa: SIM115
    if not isinstance(rows, Path):
        file.writelines(_line(index, row) for index, row in enumerate(rows))
        return "rows.jsonl", file
    if not rows.is_dir():  # A pipe, which cannot be read again if the upload must be repeated.
        with rows.open("rb") as pipe:
            shutil.copyfileobj(pipe, file)
        return "", file
    with zipfile.ZipFile(file, "w") as archive:
        for path in sorted(_visible_files(rows)):
            member = zipfile.ZipInfo(scrub(path.relative_to(rows).as_posix()))
            with path.open("rb") as source, archive.open(member, "w", force_zip64=True) as target:
                shutil.copyfileobj(source, target)
    return f"{rows.resolve().name}.zip", file


def _line(index: int, row: Any) -> bytes:
    """A file's empty rows are skipped. Here that would put every later result at the wrong index."""
    if not any(str(cell).strip() for cell in (row.values() if isinstance(row, Mapping) else [row]) if cell is not None):
        raise invalid(f"rows: the one at index {index} is empty. Fill it in, or remove it.")
    return json.dumps(dict(row) if isinstance(row, Mapping) else row, default=str).encode() + b"\n"


def _visible_files(folder: Path) -> Iterator[Path]:
    """Hidden files, such as `.env`, never leave the machine."""

    def fail(error: OSError) -> None:
        raise error

    for parent, folders, names in os.walk(folder, onerror=fail):
        folders[:], names = ([name for name in each if not name.startswith(".")] for each in (folders, names))
        for path in (Path(parent, name) for name in (*folders, *names)):
            if path.is_symlink():
                raise invalid(f"{path} is a symbolic link, which could send a file from elsewhere. Copy or remove it.")
        yield from (Path(parent, name) for name in names)
