"""Arranges a page of a run's events for reading: each call with its result, and with the subagents that it made."""

from dataclasses import dataclass, field
from typing import Any

from covey.types import Event
from covey.types.insights import Tree
from covey_api.inside import Inside
from covey_api.transcript import BOOKKEEPING

_EVENTS, _SUBAGENTS, _OPEN_GROUPS = 200, 10, 10


@dataclass
class Call:
    id: str
    name: str
    arguments: Any = None
    event_id: int | None = None
    """Of the reply that asked for it, if that is on this page."""
    result: Event | None = None
    count: int = 0
    subagents: Tree | None = None


@dataclass
class Item:
    """A reply with its calls, a call whose reply is elsewhere, or any other event."""

    event: Event
    calls: list[Call] = field(default_factory=list)


@dataclass
class Transcript:
    run_id: str
    items: list[Item]
    next_cursor: str | None


async def read_transcript(api: Inside, run_id: str, cursor: str | None) -> Transcript:
    page = await api.journal(run_id, without=BOOKKEEPING, limit=_EVENTS, cursor=cursor)
    items: list[Item] = []
    calls: dict[str, Call] = {}
    for event in page.data:
        data = event.data
        if event.type == "model.replied":
            made = [Call(each["id"], each["name"], each["arguments"], event.id) for each in data["tool_calls"]]
            calls |= {call.id: call for call in made}
            items.append(Item(event, made))
        elif event.type in ("tool.finished", "subagents.started"):
            if (call := calls.get(data["call_id"])) is None:
                call = calls[data["call_id"]] = Call(data["call_id"], data.get("name", "subagents"))
                items.append(Item(event, [call]))
            if event.type == "tool.finished":
                call.result = event
            else:
                call.count = data["count"]
        elif not (event.type in ("wait.opened", "wait.closed") and data["kind"] == "children"):
            items.append(Item(event))
    # Each group is a query. Past the first few, a group's subagents are a link away.
    for call in [call for call in calls.values() if call.count][:_OPEN_GROUPS]:
        call.subagents = await api.tree(run_id, call_id=call.id, limit=_SUBAGENTS)
    return Transcript(run_id, items, page.next_cursor)
