"""A batch's rows, from a file or from `inputs`, checked and ready to store."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO

from pydantic_core import to_json

from covey.errors import ApiError, invalid
from covey.store.batches.intake import NewRow
from covey.templates import Template, column_key, fields_of, find_column
from covey.text import dump
from covey.types.batches import MAX_ROWS, BatchRequest
from covey_api.attachments import inspect_file
from covey_api.batches.planning import require_fields
from covey_api.tables import Row, Table, read_table
from covey_api.tables.rows import MAX_ROW_CHARACTERS, too_long

_CHUNK_ROWS, _CHUNK_BYTES = 2000, 4 * 2**20
_GUESSES_SHOWN = 5
_ID_TYPES = (str, int, type(None))


class Source:
    """Reads its rows twice: to check and identify them, and to store them. Everything here blocks."""

    def __init__(self, read: Callable[[], Table], request: BatchRequest) -> None:
        self._read, table = read, read()
        self.columns, keys = table.columns, [column_key(column) for column in table.columns]
        self.template = request.template or _default_template(table, keys)
        require_fields(template := Template(self.template, table.columns), table.columns, table.folder)
        default = "file" if table.folder else "id" if keys.count("id") == 1 else ""
        id_column = default if request.id_column is None else request.id_column
        self.id_position = find_column(id_column, table.columns) if id_column else None
        self.digest = self._check(table, template)
        """Of the cells and not the bytes, so a file that was saved again is the same batch."""
        self.guesses = table.guesses[:_GUESSES_SHOWN]
        if more := len(table.guesses) - len(self.guesses):
            self.guesses.append(f"{more:,} more of the files are not Unicode.")
        if self.guesses and not request.guess_encoding:
            fix = "If that is right, accept the guess. If not, give the `encoding`, or save it as UTF-8."
            raise invalid(" ".join([*self.guesses, fix]), "guessed_encoding")

    def _check(self, table: Table, template: Template) -> str:
        digest, count = hashlib.sha256(dump([table.columns, self.id_position]).encode()), 0
        used = list(dict.fromkeys(template.positions.values()))
        for count, (number, cells, attachment) in enumerate(table.rows, 1):
            if count > MAX_ROWS:
                raise ApiError(413, "too_many_rows", f"A batch may have at most {MAX_ROWS:,} rows. Split the file.")
            if used and not attachment and not any(cells[position].strip() for position in used):
                names = " or ".join(repr(self.columns[position]) for position in used[:5])
                raise invalid(f"Row {number} has nothing in {names}. Fill it in, or remove it.", "invalid_file")
            self._label(number, cells)
            digest.update(to_json(cells))
            if attachment:
                digest.update(hashlib.sha256(attachment).digest())
        if not count:
            raise invalid("The file has no rows below its header.", "invalid_file")
        return digest.hexdigest()

    def chunks(self, tenant: str, user: str | None) -> Iterator[list[NewRow]]:
        chunk, size = [], 0
        for number, cells, attachment in self._read().rows:
            file = inspect_file(tenant, user, cells[0], attachment) if attachment else None
            chunk.append(row := NewRow(number, self._label(number, cells), dump(cells), file))
            if (size := size + len(row.cells) + len(attachment or b"")) >= _CHUNK_BYTES or len(chunk) == _CHUNK_ROWS:
                yield chunk
                chunk, size = [], 0
        if chunk:
            yield chunk

    def _label(self, number: int, cells: list[str]) -> str | None:
        if self.id_position is None:
            return None
        if not (label := cells[self.id_position]) or len(label) > 255 or "\0" in label:
            cause = f"Row {number} needs an id of 1 to 255 characters in {self.columns[self.id_position]!r}."
            raise invalid(f'{cause} Give it one, or name another id_column ("" for none).', "invalid_id")
        return label


def from_file(file: BinaryIO, name: str, request: BatchRequest) -> Source:
    if request.inputs is not None:
        raise invalid("Give either `file` or `inputs`.")
    wanted = [*fields_of(request.template or ""), *filter(None, [request.id_column])]

    def read() -> Table:
        file.seek(0)
        return read_table(file, name, wanted, sheet=request.sheet, encoding=request.encoding)

    return Source(read, request)


def from_inputs(request: BatchRequest) -> Source:
    if not (inputs := request.inputs):
        raise invalid("inputs: give at least one, or upload a `file` in a multipart form.")
    labelled = any(isinstance(item, dict) and item.get("id") is not None for item in inputs)
    return Source(lambda: Table(["id", "input"] if labelled else ["input"], _input_rows(inputs, labelled)), request)


def _input_rows(inputs: Sequence[Any], labelled: bool) -> Iterator[Row]:
    for index, item in enumerate(inputs):
        fields = item if isinstance(item, dict) else {"input": item}
        label = fields.get("id")
        if not isinstance(fields.get("input"), str) or fields.keys() - {"id", "input"} or type(label) not in _ID_TYPES:
            raise invalid(f"inputs.{index}: expected a string, or an object with a string `input` and an `id`.")
        if len(fields["input"]) > MAX_ROW_CHARACTERS:
            raise too_long(f"inputs.{index}")
        yield Row(index + 1, [str(index if label is None else label), fields["input"]][not labelled :])


def _default_template(table: Table, keys: list[str]) -> str:
    if table.folder:
        return "{file}\n\n{text}"
    if "input" in keys:
        return "{input}"
    if len(keys) == 1:
        return f"{{{table.columns[0]}}}"
    columns = ", ".join(f"{{{column[:60]}}}" for column in table.columns[:50])
    raise invalid(f"template: give one, since there is no column `input`. It can use {columns}.")
