"""Reads JSON Lines."""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, BinaryIO

from covey.templates import column_key
from covey.text import MAX_NESTING
from covey_api.tables.decoding import UNREADABLE, lines_of, undecodable
from covey_api.tables.rows import (
    DEFAULT_COLUMN,
    MAX_COLUMNS,
    MAX_ROW_CHARACTERS,
    Row,
    Table,
    refusal,
    tidy,
    too_long,
    too_wide,
)

_SHAPE = "Write one JSON object on each line, with no commas between them and no brackets around them."

# A number is parsed to the bytes of its literal, and an object to a tuple of pairs, which keeps a repeated key.
_parse = json.JSONDecoder(
    parse_int=str.encode, parse_float=str.encode, parse_constant=str.encode, object_pairs_hook=tuple, strict=False
).decode


def read_jsonl(file: BinaryIO, encoding: str) -> Table:
    columns: list[str] = []
    positions: dict[str, int] = {}

    @lru_cache(2 * MAX_COLUMNS)
    def position(key: str) -> int:
        [name] = tidy([key])
        at = positions.setdefault(column_key(name), len(columns))
        if at == len(columns):
            columns.append(name)
        return at

    for number, pairs in _objects(file, encoding):
        used = [position(key) for key, _ in pairs]
        if len(columns) > MAX_COLUMNS:
            raise too_wide(f"Row {number}")
        if len(set(used)) < len(used):
            name = columns[next(at for at in used if used.count(at) > 1)]
            raise refusal(f"Row {number} has the key {name[:100]!r} twice, ignoring case and spacing. Rename one.")
    if not columns:
        raise refusal(f"The file is empty. {_SHAPE}")

    def rows() -> Iterator[Row]:
        for number, pairs in _objects(file, encoding):
            cells = [""] * len(columns)
            for key, value in pairs:
                if value is not None:
                    cells[position(key)] = value if isinstance(value, str) else _as_json(value, number)
            if any(cells := tidy(cells)):
                yield Row(number, cells)

    return Table(columns, rows())


def _objects(file: BinaryIO, encoding: str) -> Iterator[tuple[int, tuple[tuple[str, Any], ...]]]:
    for number, line in enumerate(lines_of(file, encoding), 1):
        if len(line) > MAX_ROW_CHARACTERS + 1:
            raise too_long(f"Row {number}")
        if UNREADABLE in line:
            raise undecodable(f"Row {number}", encoding)
        if not line.strip():
            continue
        if line.lstrip().startswith("["):
            raise refusal(f"Row {number} starts a JSON array. {_SHAPE}")
        try:
            value = _parse(line.rstrip())
        except json.JSONDecodeError as error:
            raise refusal(f"Row {number} is not JSON: {error.msg} (character {error.pos + 1}). {_SHAPE}") from None
        except RecursionError:
            raise _too_deep(number) from None
        if not isinstance(value, str | tuple):
            raise refusal(f"Row {number} is neither a JSON object nor a string. {_SHAPE}")
        yield number, ((DEFAULT_COLUMN, value),) if isinstance(value, str) else value


def _as_json(value: Any, number: int, depth: int = 1) -> str:
    if isinstance(value, bytes):
        return value.decode()
    if depth > MAX_NESTING:
        raise _too_deep(number)
    if isinstance(value, list):
        return "[" + ", ".join(_as_json(item, number, depth + 1) for item in value) + "]"
    if isinstance(value, tuple):
        return "{" + ", ".join(f"{_as_json(k, number)}: {_as_json(v, number, depth + 1)}" for k, v in value) + "}"
    return json.dumps(value, ensure_ascii=False)


def _too_deep(number: int) -> Exception:
    return refusal(f"Row {number} is nested more than {MAX_NESTING} levels deep. Flatten it.")
