"""Arranges a page of a run's events for reading: each call with its result, and with the subagents that it made."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from covey.types import Event
from covey.types.insights import Node
from covey_api.inside import Inside
from covey_api.pages.dashboard.wording import text_of
from covey_api.transcript import BOOKKEEPING

_EVENTS, _NODES, _SUBAGENTS_OF_A_CALL, _MORE_READS = 200, 200, 10, 3


class Result(NamedTuple):
    event_id: int | None
    content: str
    is_error: bool
    truncated: bool = False
    images: int = 0


@dataclass
class Call:
    """Of a tool, or a step of an entry function."""

    id: str
    name: str
    arguments: Any = None
    event_id: int | None = None
    """Of the reply that asked for it, if that is on this page."""
    result: Result | None = None
    count: int = 0
    subagents: Sequence[Node] = ()


@dataclass
class Item:
    """A reply with its calls, a call on its own, or any other event."""

    event: Event
    calls: list[Call] = field(default_factory=list)


@dataclass
class Transcript:
    items: list[Item]
    next_cursor: str | None


async def read_transcript(api: Inside, run_id: str, cursor: str | None) -> Transcript:
    page = await api.journal(run_id, without=BOOKKEEPING, limit=_EVENTS, cursor=cursor)
    items = arrange(page.data)
    if groups := [call for item in items for call in item.calls if call.count]:
        await _add_subagents(api, run_id, groups)
    return Transcript(items, page.next_cursor)


def arrange(events: Sequence[Event]) -> list[Item]:
    items: list[Item] = []
    calls: dict[str, Call] = {}

    def call_of(event: Event, call_id: str, name: str) -> Call:
        if call_id not in calls:
            calls[call_id] = Call(call_id, name)
            items.append(Item(event, [calls[call_id]]))
        return calls[call_id]

    for event in map(_as_our_own, events):
        match event.type, event.data:
            case "model.replied", {"tool_calls": asked}:
                made = [Call(each["id"], each["name"], each["arguments"], event.id) for each in asked]
                calls |= {call.id: call for call in made}
                items.append(Item(event, made))
            case "tool.finished", {"call_id": call_id, "name": name, **rest}:
                result = Result(event.id, *(rest[key] for key in Result._fields[1:]))
                call_of(event, call_id, name).result = result
            case "subagents.started", {"call_id": call_id, "count": count}:
                call_of(event, call_id, "subagents").count = count
            case "step.started", {"what": "model" | "tool"}:
                pass
            case "step.started" | "step.finished", {"key": key, "what": what, "name": name, **rest}:
                call = call_of(event, f"call_{key}", name)  # Its subagents may be in the journal before it.
                call.name = name if what in ("step", name) else f"{what}: {name}"
                if event.type == "step.finished":
                    problem = rest.get("error") or ("Cancelled." if rest.get("cancelled") else None)
                    call.result = Result(event.id, text_of(problem or rest.get("value")), problem is not None)
            case "wait.opened" | "wait.closed", {"kind": "children"}:
                pass
            case _:
                items.append(Item(event))
    return items


def _as_our_own(event: Event) -> Event:
    """The turns of a user's pydantic-ai agent are steps, and read like those of any other agent."""
    match event.type, event.data:
        case "step.finished", {"what": "model", "value": {"tool_calls": _} as reply}:
            return event.model_copy(update={"type": "model.replied", "data": reply})
        case "step.finished", {"what": "tool", "call": str(call_id), "cancelled": False, **step}:
            content = text_of(step["value"]["result"]["return_value"] if step["error"] is None else step["error"])
            result = Result(event.id, content, step["error"] is not None)._asdict()
            data = {"call_id": call_id, "name": step["name"], **result}
            return event.model_copy(update={"type": "tool.finished", "data": data})
    return event


async def _add_subagents(api: Inside, run_id: str, calls: list[Call]) -> None:
    """A read of a large tree is slow, so there are only a few. A call that gets none of its subagents has a link."""
    nodes = (await api.tree(run_id, limit=_NODES)).data
    for call in calls:
        call.subagents = [node for node in nodes if node.parent_call_id == call.id][:_SUBAGENTS_OF_A_CALL]
    for call in [call for call in calls if len(call.subagents) < min(call.count, _SUBAGENTS_OF_A_CALL)][:_MORE_READS]:
        call.subagents = (await api.tree(run_id, call_id=call.id, limit=_SUBAGENTS_OF_A_CALL)).data
