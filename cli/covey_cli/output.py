"""What all commands' output has in common."""

import os
import re
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from decimal import Decimal

    from pydantic import BaseModel

    from covey.types import Page

T = TypeVar("T")

FAILED = 1
MISUSED = 2
INTERRUPTED = 130


def plain(text: str) -> str:
    """Text from a model or a tool, without the control characters that a terminal would obey."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text.replace("\r\n", "\n"))


def brief(text: str, width: int) -> str:
    line = " ".join(plain(text[: width * 4]).split())
    return line if len(line) <= width else line[: width - 1] + "…"


def keep_stdout_for_results() -> None:
    """Tools are about to run in this process. What they or their subprocesses print must not mix with the result."""
    sys.stdout.flush()
    results = open(os.dup(1), "w", encoding=sys.stdout.encoding, errors="replace")  # noqa: SIM115
    os.dup2(2, 1)

    class ByThread:
        def __getattr__(self, name: str) -> object:
            return getattr(results if threading.current_thread() is threading.main_thread() else sys.stderr, name)

    sys.stdout = ByThread()


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def print_json(model: "BaseModel") -> None:
    print(model.model_dump_json(indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [[brief("-" if cell is None else str(cell), 64) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def print_page(page: "Page[T]", json: bool, header: Sequence[str], row: Callable[[T], Sequence[object]]) -> None:
    if json:
        return print_json(page)
    print_table(header, map(row, page.data))
    return note(f"For more: --cursor {page.next_cursor}") if page.next_cursor else None


def money(usd: "Decimal", complete: bool) -> str:
    if complete:
        return f"${usd:f}"
    return f"at least ${usd:f}" if usd else "unknown"
