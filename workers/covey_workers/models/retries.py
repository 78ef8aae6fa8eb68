"""Which model to ask next, and when. It follows from the journal, so it survives a park and a crash."""

import random
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from covey.journal import ModelFailed
from covey_workers.limits.traffic import LONGEST_SLEEP
from covey_workers.models.failures import Failure

_LONGEST_BACKOFF = 60
_LONGEST_RETRY_AFTER = 86_400
_COSTLY_TRIES = 3


class Choice(NamedTuple):
    name: str
    not_before: float


def backoff(earlier_failures: int) -> float:
    return min(_LONGEST_BACKOFF, 0.5 * 2.0 ** min(earlier_failures, 10)) * random.uniform(0.5, 1)


def retry_time(failure: Failure, costly: bool, earlier: Sequence[ModelFailed], retry_for: float) -> float | None:
    """When to ask a model again after this failure and its `earlier` ones in a row. None to give it up."""
    now = time.time()
    if not failure.transient or (earlier and now - earlier[0].failed_at >= retry_for):
        return None
    if costly and sum(f.costly for f in earlier) + 1 >= _COSTLY_TRIES:
        return None
    return now + max(
        backoff(len(earlier)), min(failure.retry_after or 0, _LONGEST_RETRY_AFTER) * random.uniform(1, 1.1)
    )


def choose(chain: Sequence[str], failures: Sequence[ModelFailed], cooling: Mapping[str, float]) -> Choice | None:
    """The first model that is ready, else the one that is ready soonest. None once all have been given up."""
    now, later = time.time(), []
    for name in chain:
        own = [failure for failure in failures if failure.model == name]
        retry_at = own[-1].retry_at if own else 0.0
        if retry_at is None:
            continue
        choice = Choice(name, max(retry_at, cooling.get(name, 0)))
        # One blip is waited out, because a change of model throws the prompt cache away.
        if choice.not_before <= now + (LONGEST_SLEEP if len(own) < 2 else 0):
            return choice
        later.append(choice)
    return min(later, key=lambda choice: choice.not_before, default=None)
