"""Caps a tool's output, and lets the model read the rest."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field
from pydantic_ai.tools import ToolDefinition

from covey.errors import ToolError
from covey.journal import ToolFinished
from covey.redaction import redact
from covey.store import replay
from covey.store.store import outlasting
from covey.text import head, scrub
from covey_workers.history import Call
from covey_workers.stretch import Stretch
from covey_workers.tools.protocol import Action, Result

NAME = "read_output"
MAX_KEPT_BYTES = 64 * 2**20

_ROOM_FOR_NOTICE = 300


def record_result(stretch: Stretch, call: Call, result: Result) -> None:
    content = redact(scrub(result.content))
    whole, cap = content.encode(), stretch.agent.max_tool_output_bytes
    if truncated := len(whole) > cap:
        stretch.recorder.progress.outputs[call.id] = whole[:MAX_KEPT_BYTES]
        room = cap - _ROOM_FOR_NOTICE
        shown = head(redact(result.digest(room)).encode() if result.digest else whole, room)
        lost = f" Only the first {MAX_KEPT_BYTES} were kept." if len(whole) > MAX_KEPT_BYTES else ""
        content = shown + _notice(call.id, 0 if result.digest else len(shown.encode()), len(whole), lost)
    stretch.record(ToolFinished(call.id, call.name, content, result.is_error, truncated, result.images))


def _notice(call_id: str, offset: int, size: int, remark: str = "") -> str:
    return f'\n\n[The whole output has {size} bytes.{remark} To read on: {NAME}(id="{call_id}", offset={offset})]'


class _Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid")

    id: str = Field(pattern=r"^\w{1,100}$")
    offset: int = Field(default=0, ge=0, le=MAX_KEPT_BYTES)


class ReadOutput:
    full_name = NAME
    idempotent = True
    definition = ToolDefinition(
        name=NAME,
        description="Read more of a tool result that was cut short. Its last line gives the id and the offset.",
        parameters_json_schema={
            "type": "object",
            "properties": {"id": {"type": "string"}, "offset": {"type": "integer"}},
            "required": ["id", "offset"],
        },
    )

    def timeout(self, default: float) -> None:
        return None

    def prepare(self, stretch: Stretch, call: Call, arguments: dict[str, Any]) -> Action:
        asked = _Arguments.model_validate(arguments)
        owners = stretch.history.authors
        room = stretch.agent.max_tool_output_bytes - _ROOM_FOR_NOTICE

        async def action() -> Result:
            store = stretch.backend.store
            found = await outlasting(lambda: replay.read_output(store, owners, asked.id, asked.offset, room))
            if found is None:
                raise ToolError(f"There is no kept output with the id {asked.id}.")
            data, size = found
            whole_characters = data.lstrip(bytes(range(0x80, 0xC0)))
            page = head(whole_characters, room)
            end = asked.offset + len(data) - len(whole_characters) + len(page.encode())
            return Result(page + (_notice(asked.id, end, size) if end < size else ""))

        return action
