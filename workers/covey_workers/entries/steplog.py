"""The durable steps of a run's own code, folded from its journal."""

from collections import Counter

from covey.journal import StepFinished, StepStarted


class StepLog:
    def __init__(self) -> None:
        self.started: dict[str, StepStarted] = {}
        self.finished: dict[str, StepFinished] = {}
        self.order: list[StepStarted | StepFinished] = []
        """What a replay must do again, in this order."""
        self.fatal: str | None = None
        """The keys of the step whose error ended the run, and of those inside it that the error came through."""
        self.model_calls: set[str] = set()
        """Those that have not finished."""
        self.retries: Counter[str] = Counter()
        self._aside: dict[tuple[str, type], StepStarted | StepFinished] = {}

    def apply(self, step: StepStarted | StepFinished) -> None:
        self.order.append(step)
        self._aside.pop((step.key, type(step)), None)
        if isinstance(step, StepStarted):
            self.started[step.key] = step
            if step.what == "model":
                self.model_calls.add(step.key)
        else:
            self.model_calls.discard(step.key)
            self.finished[step.key] = step

    def order_in(self, scope: str) -> list[StepStarted | StepFinished]:
        return [step for step in self.order if self.started[step.key].scope == scope]

    def forget_last_failures(self) -> None:
        """For a retry. What came after them need not come again, so it is set aside until the code asks for it."""
        fatal, self.fatal = (self.fatal or "").split(), None
        ends = [i for i, step in enumerate(self.order) if isinstance(step, StepFinished) and step.key in fatal]
        start = ends[0] if ends else len(self.order)
        while start and isinstance(self.order[start - 1], StepFinished):
            start -= 1
        tail = self.order[start:]
        if not (failed := {s.key for s in tail if isinstance(s, StepFinished) and (s.error or s.cancelled)}):
            return
        for step in [*(step for step in self.order[:start] if step.key in failed), *tail]:
            if step.key not in fatal:
                self._aside[step.key, type(step)] = step
            if isinstance(step, StepFinished):
                del self.finished[step.key]
        self.order = [step for step in self.order[:start] if step.key not in failed]
        for key in failed.intersection(fatal):
            del self.started[key]
            self.retries[key] += 1

    def kept_of(self, key: str, *, repeatable: bool) -> list[StepStarted | StepFinished]:
        """What a retry has set aside of a step. It must go into the journal again, where it now belongs."""
        kept = [self._aside.get((key, kind)) for kind in (StepStarted, StepFinished)]
        if isinstance(end := kept[1], StepFinished) and (end.cancelled or (end.error and repeatable)):
            kept.pop()
        return [step for step in kept if step]
