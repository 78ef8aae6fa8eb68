"""The durable steps of a run's own code, folded from its journal."""

from covey.journal import StepFinished, StepStarted


class StepLog:
    def __init__(self) -> None:
        self.started: dict[str, StepStarted] = {}
        self.finished: dict[str, StepFinished] = {}
        self.order: list[StepStarted | StepFinished] = []
        """What a replay must do again, in this order."""
        self.fatal: str | None = None

    def apply(self, step: StepStarted | StepFinished) -> None:
        self.order.append(step)
        if isinstance(step, StepStarted):
            self.started[step.key] = step
        else:
            self.finished[step.key] = step

    def order_in(self, scope: str) -> list[StepStarted | StepFinished]:
        return [step for step in self.order if self.started[step.key].scope == scope]

    def forget_last_failures(self) -> None:
        """For a retry. What came after them need not come again, but keeps its result if it does."""
        ends = [i for i, step in enumerate(self.order) if isinstance(step, StepFinished) and step.key == self.fatal]
        start = ends[0] if ends else len(self.order)
        while start and isinstance(self.order[start - 1], StepFinished):
            start -= 1
        tail = self.order[start:]
        failed = {step.key for step in tail if isinstance(step, StepFinished) and (step.error or step.cancelled)}
        self.order = [step for step in self.order[:start] if step.key not in failed] if failed else self.order
        for key in failed:
            del self.started[key], self.finished[key]
        self.fatal = None
