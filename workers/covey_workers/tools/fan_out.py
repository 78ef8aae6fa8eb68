"""The `fan_out` tool: runs tasks as subagents while the parent is parked."""

import json
from collections import Counter
from functools import partial
from typing import Any

from pydantic_ai.tools import ToolDefinition

from covey.definition import Definition
from covey.errors import ToolError
from covey.fields import FAN_OUT
from covey.types import RunStatus
from covey_workers.history import Call
from covey_workers.outcomes import Parked
from covey_workers.stretch import Stretch
from covey_workers.tools import subagents
from covey_workers.tools.protocol import Action, Result

_DESCRIPTION = (
    "Run tasks in parallel, each in a subagent of its own, and wait for all of them. "
    "Returns each task's status and output, in the order given. One failure does not affect the others."
)


class FanOut:
    full_name = FAN_OUT
    idempotent = True

    def __init__(self, agent: Definition) -> None:
        strings = {"type": "array", "items": {"type": "string"}}
        properties: dict[str, Any] = {
            "tasks": {**strings, "description": "One complete instruction per subagent."},
            "context": {
                "type": "string",
                "enum": ["fork", "fresh"],
                "description": "fork: a subagent sees this conversation (the default, unless `agent` is given). "
                "fresh: it sees only its task.",
            },
            "forbidden_tools": {**strings, "description": "Tools that the subagents may not call. * matches anything."},
            "max_concurrency": {
                "type": "integer",
                "description": f"How many run at once. Default {subagents.DEFAULT_WIDTH}.",
            },
            "timeout": {"type": "number", "description": "Seconds for the whole group, queueing included."},
        }
        if agent.subagents:
            properties["agent"] = {"type": "string", "enum": agent.subagents, "description": "Default: like yourself."}
        if agent.models:
            properties["model"] = {"type": "string", "enum": agent.models, "description": "Default: the agent's own."}
        schema = {"type": "object", "properties": properties, "required": ["tasks"]}
        self.definition = ToolDefinition(name=FAN_OUT, description=_DESCRIPTION, parameters_json_schema=schema)

    def timeout(self, default: float) -> None:
        return None

    def prepare(self, stretch: Stretch, call: Call, arguments: dict[str, Any]) -> Action:
        asked = subagents.Arguments.model_validate(arguments)
        subagents.require_depth(stretch)

        async def action() -> Result | Parked:
            if isinstance(rows := await subagents.join(stretch, call.id, asked), ToolError):
                raise rows
            return rows if isinstance(rows, Parked) else Result(_json(rows), digest=partial(_digest, rows))

        return action


def _digest(rows: list[dict[str, Any]], room: int) -> str:
    """Counts, then as many previews as fit, failures first."""
    digest: dict[str, Any] = {"total": len(rows), "counts": Counter(row["status"] for row in rows), "previews": []}
    room -= len(_json(digest))
    length = max(40, room // len(rows) // 2)
    for row in sorted(rows, key=lambda row: row["status"] is RunStatus.SUCCEEDED):
        text = row["error"]["message"] if row["error"] else row["output"]
        start = (text if isinstance(text, str) else _json(text))[:length]
        preview = {"index": row["index"], "status": row["status"], "begins": start}
        if (room := room - len(_json(preview).encode()) - 1) < 0:
            break
        digest["previews"].append(preview)
    digest["previews"].sort(key=lambda preview: preview["index"])
    return _json(digest)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
