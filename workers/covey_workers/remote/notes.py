"""What a call remembers from one attempt to the next."""

from typing import Any

from covey.journal import ToolNoted
from covey_workers.history import Call
from covey_workers.stretch import Stretch


def recall(stretch: Stretch, call: Call, key: str) -> Any:
    return _notes(stretch, call).get(key)


def remember(stretch: Stretch, call: Call, key: str, value: Any) -> None:
    if recall(stretch, call, key) != value:
        stretch.record(ToolNoted(call.id, _notes(stretch, call) | {key: value}))


def _notes(stretch: Stretch, call: Call) -> dict[str, Any]:
    return stretch.history.calls[call.id].noted or {}  # `call` itself may be the gateway's copy.
