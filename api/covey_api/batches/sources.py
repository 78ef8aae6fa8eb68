"""A batch's rows, from a file or from `inputs`, checked and ready to store."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

from covey.errors import ApiError, invalid
from covey.store.batches.intake import NewRow
from covey.templates import Template, column_key, fields_of, find_column
from covey.text import digest_of, dump
from covey.types.batches import MAX_ROWS, BatchRequest
from covey_api.attachments import inspect_file
from covey_api.batches.planning import require_fields
from covey_api.tables import Row, Table, read_table

_CHUNK_ROWS, _CHUNK_BYTES = 2000, 4 * 2**20
_ID_TYPES = (str, int, type(None))


@dataclass(frozen=True)
class Source:
    """Everything here blocks."""

    table: Table
    template: str
    id_position: int | None
    digest: str

    def chunks(self, tenant: str, user: str | None) -> Iterator[list[NewRow]]:
        template, chunk, size, count = Template(self.template, self.table.columns), [], 0, 0
        needs_a_cell = not template.fill([""] * len(self.table.columns)).strip()
        for count, (number, cells, attachment) in enumerate(self.table.rows, 1):
            if count > MAX_ROWS:
                raise ApiError(413, "too_many_rows", f"A batch may have at most {MAX_ROWS:,} rows. Split the file.")
            if needs_a_cell and not template.fill(cells).strip():
                raise invalid(f"Row {number} gives an empty prompt. Fill it in, or remove it.", "invalid_file")
            file = inspect_file(tenant, user, cells[0], attachment) if attachment else None
            chunk.append(row := NewRow(number, self._label(number, cells), dump(cells), file))
            if (size := size + len(row.cells) + len(attachment or b"")) >= _CHUNK_BYTES or len(chunk) == _CHUNK_ROWS:
                yield chunk
                chunk, size = [], 0
        if not count:
            raise invalid("The file has no rows below its header.", "invalid_file")
        if chunk:
            yield chunk

    def _label(self, number: int, cells: list[str]) -> str | None:
        if self.id_position is None:
            return None
        if not (label := cells[self.id_position]) or len(label) > 255 or "\0" in label:
            cause = f"Row {number} needs an id of 1 to 255 characters in {self.table.columns[self.id_position]!r}."
            raise invalid(f'{cause} Give it one, or name another id_column ("" for none).', "invalid_id")
        return label


def from_file(file: BinaryIO, name: str, request: BatchRequest) -> Source:
    if request.inputs is not None:
        raise invalid("Give either `file` or `inputs`.")
    digest = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
    wanted = [*fields_of(request.template or ""), *filter(None, [request.id_column])]
    table = read_table(file, name, wanted, sheet=request.sheet, encoding=request.encoding)
    return _source(table, request, digest)


def from_inputs(request: BatchRequest) -> Source:
    if not request.inputs:
        raise invalid("inputs: give at least one, or upload a `file` in a multipart form.")
    labelled = any(isinstance(item, dict) and item.get("id") is not None for item in request.inputs)
    table = Table(["id", "input"] if labelled else ["input"], _input_rows(request.inputs, labelled))
    return _source(table, request, digest_of(dump(request.inputs)))


def _input_rows(inputs: Sequence[Any], labelled: bool) -> Iterator[Row]:
    for index, item in enumerate(inputs):
        fields = item if isinstance(item, dict) else {"input": item}
        label = fields.get("id")
        if not isinstance(fields.get("input"), str) or fields.keys() - {"id", "input"} or type(label) not in _ID_TYPES:
            raise invalid(f"inputs.{index}: expected a string, or an object with a string `input` and an `id`.")
        yield Row(index + 1, [str(index if label is None else label), fields["input"]][not labelled :])


def _source(table: Table, request: BatchRequest, digest: str) -> Source:
    keys = [column_key(column) for column in table.columns]
    template = request.template or _default_template(table, keys)
    require_fields(Template(template, table.columns), table.columns, table.folder)
    default = "file" if table.folder else "id" if keys.count("id") == 1 else ""
    id_column = default if request.id_column is None else request.id_column
    return Source(table, template, find_column(id_column, table.columns) if id_column else None, digest)


def _default_template(table: Table, keys: list[str]) -> str:
    if table.folder:
        return "{file}\n\n{text}"
    if "input" in keys:
        return "{input}"
    if len(keys) == 1:
        return f"{{{table.columns[0]}}}"
    columns = ", ".join(f"{{{column[:60]}}}" for column in table.columns[:50])
    raise invalid(f"template: give one, since there is no column `input`. It can use {columns}.")
