"""A run in a worker's hands, from its claim until it ends or parks."""

from dataclasses import dataclass

from covey.backend import Backend
from covey.definition import Definition
from covey.journal import AnswerRejected, Step
from covey.store.claims import Claim
from covey.store.replay import Assignment
from covey_workers.history import History
from covey_workers.recorder import Recorder


@dataclass(frozen=True)
class Stretch:
    backend: Backend
    claim: Claim
    run: Assignment
    agent: Definition
    history: History
    recorder: Recorder

    def record(self, step: Step) -> None:
        """The step counts from now on, and is durable after the next commit."""
        self.recorder.note(step)
        self.history.apply(step)

    def reject_answer(self, feedback: str, *, repair: bool = False) -> None:
        self.record(AnswerRejected(feedback, repair))
