"""Asks a person for input."""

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
    if answer := stretch.history.answers.get(subject):
        return answer
    shown = redact(dump(scrub({"question": question, "answer_schema": schema, **detail})))
    return Parked([Want(WaitKind.INPUT, subject, time.time() + stretch.agent.wait_timeout, shown)])
