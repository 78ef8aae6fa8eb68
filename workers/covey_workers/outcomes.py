"""How a stretch of a run ends."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from covey.store.waits import Want
from covey.types import WaitKind


@dataclass(frozen=True)
class Finished:
    output: Any


@dataclass(frozen=True)
class Failed:
    code: str
    message: str
    output: Any = None


@dataclass(frozen=True)
class Parked:
    wants: Sequence[Want]


@dataclass(frozen=True)
class TimedOut:
    pass


@dataclass(frozen=True)
class HandedBack:
    """The worker is stopping, or no longer owns the run."""


Outcome = Finished | Failed | Parked | TimedOut | HandedBack


def combined(stops: Sequence[Parked | Failed]) -> Parked | Failed | None:
    """The first failure, else one park for everything that is wanted."""
    wants: list[Want] = []
    for stop in stops:
        if isinstance(stop, Failed):
            return stop
        wants += stop.wants
    # A call that must wait for its server gives its fee back. That room would wake the run only to take it again.
    if any(want.kind in (WaitKind.CONNECTION, WaitKind.TIMER) for want in wants):
        wants = [want for want in wants if want.amount is None]
    return Parked(wants) if wants else None
