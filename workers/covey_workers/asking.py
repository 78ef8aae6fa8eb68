"""Asks a person for input or for approval."""

import time
from typing import Any

from covey.journal import WaitAnswered
from covey.redaction import redact
from covey.store.waits import Want
from covey.text import dump, scrub
from covey.types import WaitKind
from covey_workers.outcomes import Parked
from covey_workers.stretch import Stretch


def answer_to(
    stretch: Stretch, subject: str, question: str, schema: dict[str, Any] | None, **detail: Any
) -> WaitAnswered | Parked:
    """`subject` is the same each time that the run comes to this question. `detail` has more fields of the `Wait`."""
    return _ask(stretch, WaitKind.INPUT, subject, {"question": question, "answer_schema": schema, **detail})


def approval_of(stretch: Stretch, subject: str, call_id: str, tool: str, arguments: Any) -> WaitAnswered | Parked:
    return _ask(stretch, WaitKind.APPROVAL, subject, {"call_id": call_id, "tool": tool, "arguments": arguments})


def _ask(stretch: Stretch, kind: WaitKind, subject: str, detail: dict[str, Any]) -> WaitAnswered | Parked:
    if answer := stretch.history.answers.get(subject):
        return answer
    return Parked([Want(kind, subject, time.time() + stretch.agent.wait_timeout, redact(dump(scrub(detail))))])
