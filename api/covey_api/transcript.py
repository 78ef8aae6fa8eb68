"""A run's journal as callers see it: as events, and as messages."""

from typing import Any

from pydantic_core import from_json

from covey import journal, text
from covey.ids import call_id
from covey.store.sessions.turns import Turn
from covey.types import Event, Message, ToolCall

BOOKKEEPING = (
    *("run.started", "run.resumed", "run.waiting", "run.succeeded", "hooks.called", "entry.ended"),
    *("tool.started", "tool.parked", "tool.noted", "subagent.finished", "subagent.waiting"),
)
"""Events that tell a reader nothing that the others do not."""


def event_of(run_id: str, entry: journal.Entry) -> Event:
    data = from_json(entry.data)
    if entry.kind == journal.ModelReplied.kind:
        data |= _reply(run_id, data["turn"], data.pop("reply"))
    elif entry.kind == journal.StepFinished.kind:
        data["error"] = data["error"] and data["error"]["message"]
        if data["what"] == "model" and data["value"]:
            data["value"] |= _reply(run_id, None, data["value"].pop("reply"))
    elif entry.kind == journal.ToolFinished.kind:
        data["images"] = len(data["images"])
    return Event.model_validate(
        {"id": entry.seq, "type": entry.kind, "run_id": run_id, "data": data, "created_at": entry.at}
    )


def messages_of(turn: Turn) -> list[Message]:
    """One run's own messages. A fork's inherited ones are in its parent's transcript."""
    prompt = {"role": "user", "content": turn.input, "run_id": turn.run_id, "created_at": turn.created_at}
    messages = [Message.model_validate(prompt)]
    for entry in turn.steps:
        fields: dict[str, Any]
        match step := journal.read_step(entry):
            case journal.ModelReplied():
                fields = {"role": "assistant", **_reply(turn.run_id, step.turn, step.reply)}
            case journal.ToolFinished():
                fields = {
                    "role": "tool",
                    "content": step.content,
                    "tool_call_id": step.call_id,
                    "is_error": step.is_error,
                }
            case journal.StepFinished(what="model", value={"reply": reply}):
                fields = {"role": "assistant", **_reply(turn.run_id, None, reply)}
            case journal.StepFinished(what="tool", cancelled=False):
                value = step.error["message"] if step.error else step.value["result"]["return_value"]
                content = value if isinstance(value, str) else text.dump(value)
                fields = {"role": "tool", "content": content, "tool_call_id": step.call, "is_error": bool(step.error)}
            case journal.EntryEnded(answer=str(answer)) if messages[-1].role != "assistant":
                fields = {"role": "assistant", "content": answer}
            case journal.AnswerRejected():
                fields = {"role": "user", "content": step.feedback}
            case _:
                continue
        messages.append(Message.model_validate({**fields, "run_id": turn.run_id, "created_at": entry.at}))
    return messages


def _reply(run_id: str, turn: int | None, reply: dict[str, Any]) -> dict[str, Any]:
    """With no turn, it is to the user's own pydantic-ai agent, which goes by the provider's call ids."""

    def parts(kind: str) -> list[dict[str, Any]]:
        return [part for part in reply["parts"] if part["part_kind"] == kind]

    return {
        "content": "".join(part["content"] for part in parts("text")) or None,
        "thinking": "\n\n".join(part["content"] for part in parts("thinking")) or None,
        "tool_calls": [
            ToolCall(
                id=part["tool_call_id"] if turn is None else call_id(run_id, turn, index),
                name=part["tool_name"],
                arguments=_arguments(part.get("args")),
            )
            for index, part in enumerate(parts("tool-call"))
        ],
    }


def _arguments(arguments: Any) -> Any:
    try:
        return text.load(arguments or "{}") if isinstance(arguments, str | None) else arguments
    except ValueError:
        return arguments  # What the model wrote, as it wrote it.
