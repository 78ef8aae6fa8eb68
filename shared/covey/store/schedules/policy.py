"""Which of a schedule's instants run, wait or are skipped. Pure."""

from dataclasses import dataclass, field
from itertools import islice, takewhile
from typing import NamedTuple

from covey import cron
from covey.types import RunError
from covey.types.schedules import Overlap, ScheduleSpec, Trigger

_ON_TIME = 60
_MISSES_LISTED = 100
_STARTS_AT_ONCE = 100


class Active(NamedTuple):
    run_id: str
    trigger: Trigger
    only_waits_on_person: bool


@dataclass
class Agenda:
    rules: ScheduleSpec
    now: float
    """Less the schedule's jitter."""
    active: list[Active]
    queued: dict[float, Trigger]
    skipped: dict[float, tuple[Trigger, RunError]] = field(default_factory=dict)

    def take_due(self, first: float, awake_since: float) -> float | None:
        """Take the instants from `first` until now, and return the next. Those while no worker ran were missed."""
        rules, due = self.rules, [first]
        if (after := cron.following(rules.cron, rules.timezone, first)) is not None and after <= self.now:
            past = cron.instants(rules.cron, rules.timezone, self.now + 1e-5, backwards=True)
            due = sorted(islice(takewhile(lambda at: at >= first, past), rules.max_backlog + _MISSES_LISTED))
            after = cron.following(rules.cron, rules.timezone, due[-1])
            if due[0] > first:
                self._skip(first, Trigger.CRON, "missed", "No worker ran then, nor at any time until the next listed.")
        missed = [at for at in due if at < max(awake_since, self.now - _ON_TIME)]
        kept = {"none": 0, "latest": int(missed == due), "all": rules.max_backlog}[rules.catch_up]
        for at in missed[: max(0, len(missed) - kept)]:
            self._skip(at, Trigger.CRON, "missed", f'No worker ran then, and catch_up is "{rules.catch_up}".')
        for at in due[max(0, len(missed) - kept) :]:
            self.add(at, Trigger.CATCH_UP if at in missed and rules.catch_up == "all" else Trigger.CRON)
        return after

    def add(self, at: float, trigger: Trigger) -> None:
        if self._is_too_late(at, trigger):
            return
        waiting = [] if trigger.of_the_past else self._current_queued()
        match self.rules.overlap:
            case Overlap.SKIP if not trigger.of_the_past:
                busy = [run.run_id for run in self.active if not (run.trigger.of_the_past or run.only_waits_on_person)]
                if busy or waiting:
                    self._skip(at, trigger, "overlap", f"{busy[0] if busy else 'An earlier firing'} had not ended.")
                    return
            case Overlap.REPLACE:
                for earlier in waiting:
                    self._skip(earlier, self.queued[earlier], "replaced", "A later firing took its place.")
            case Overlap.QUEUE if len(waiting) >= self.rules.max_backlog:
                self._skip(waiting[0], self.queued[waiting[0]], "backlog", "Too many firings waited (max_backlog).")
        self.queued[at] = trigger

    def to_replace(self) -> list[Active]:
        if not self._current_queued():
            return []
        if self.rules.overlap is Overlap.REPLACE:
            return [run for run in self.active if run.only_waits_on_person or not run.trigger.of_the_past]
        return [run for run in self.active if run.only_waits_on_person and self.rules.overlap is Overlap.SKIP]

    def take_ready(self, *, paused: bool) -> list[tuple[float, Trigger]]:
        waiting = [
            (at, trigger)
            for at, trigger in sorted(self.queued.items())
            if not self._is_too_late(at, trigger) and (trigger is Trigger.MANUAL or not paused)
        ]
        if self.rules.overlap is Overlap.ALLOW:  # Only the past is rationed.
            room = max(0, _STARTS_AT_ONCE - sum(run.trigger.of_the_past for run in self.active))
            ready = [each for each in waiting if each[1].of_the_past][:room]
            ready += [each for each in waiting if not each[1].of_the_past]
        else:
            ready = [] if self.active else waiting[:1]
        for at, _ in ready:
            del self.queued[at]
        return ready

    def _current_queued(self) -> list[float]:
        return sorted(at for at, trigger in self.queued.items() if not trigger.of_the_past)

    def _is_too_late(self, at: float, trigger: Trigger) -> bool:
        limit = self.rules.start_within
        if late := trigger in (Trigger.CRON, Trigger.CATCH_UP) and limit is not None and self.now - at > limit:
            self._skip(at, trigger, "late", f"It could not start within {limit:g} s (start_within).")
        return late

    def _skip(self, at: float, trigger: Trigger, code: str, message: str) -> None:
        self.queued.pop(at, None)
        self.skipped[at] = (trigger, RunError(code=code, message=message))
