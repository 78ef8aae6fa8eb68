"""What Covey counts. Each process adds its counts to totals in SQL, so one scrape of any API covers the fleet."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

Counts = defaultdict[tuple[str, ...], float]
"""Amounts by series: a metric's name, and then its label values."""

BOUNDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, float("inf"))
SUM = "sum"
_BUCKETS = [str(bound) for bound in BOUNDS]

_unsaved: Counts = defaultdict(float)
_counts: ContextVar[Counts] = ContextVar("counts", default=_unsaved)


@dataclass(frozen=True)
class Metric:
    name: str
    help: str
    labels: tuple[str, ...] = ()


class Counter(Metric):
    def add(self, *labels: str, amount: float = 1) -> None:
        if amount:
            _counts.get()[self.name, *labels] += amount


class Histogram(Metric):
    """Its series have one more label: a bucket's bound, or `SUM`. Buckets are not cumulative until they are shown."""

    def observe(self, seconds: float, *labels: str) -> None:
        counts = _counts.get()
        counts[self.name, *labels, _BUCKETS[bisect_left(BOUNDS, seconds)]] += 1
        counts[self.name, *labels, SUM] += max(seconds, 0)


ALL = (
    RUNS_ENDED := Counter("covey_runs_ended", "Runs and subagents that reached a final state.", ("status", "code")),
    QUEUE_SECONDS := Histogram("covey_queue_seconds", "Time from being queued to being claimed.", ("priority",)),
    STEP_SECONDS := Histogram("covey_step_seconds", "Duration of model calls and tool calls.", ("kind", "name")),
    MODEL_FAILURES := Counter("covey_model_failures", "Failed model calls. A 429 is rate_limited.", ("model", "code")),
    TOOL_FAILURES := Counter("covey_tool_failures", "Tool calls that failed or timed out.", ("tool",)),
    TOKENS := Counter("covey_tokens", "Tokens billed. input includes both kinds of cached ones.", ("model", "type")),
    SPEND := Counter("covey_spend_usd", "Known costs. A tool's fee has an empty model.", ("model",)),
    REFUNDS := Counter("covey_refunds_usd", "Fees in covey_spend_usd_total that were given back."),
    UNKNOWN_COSTS := Counter("covey_unknown_costs", "Model calls that ended with no known cost.", ("model",)),
    RECOVERIES := Counter("covey_recoveries", "Runs that were taken up again after a fault.", ("reason",)),
    HAND_BACKS := Counter("covey_hand_backs", "Runs that a worker gave back unfinished.", ("reason",)),
    RESPONSES := Counter("covey_http_responses", "The API's responses.", ("status",)),
)


@contextmanager
def provisionally() -> Iterator[None]:
    """What this task counts in the block is dropped if the block raises, as a transaction's work is."""
    counts: Counts = defaultdict(float)
    token = _counts.set(counts)
    try:
        yield
    finally:
        _counts.reset(token)
    put_back(counts)


def take() -> Counts:
    """Everything that was counted since the last call."""
    counts = _unsaved.copy()
    _unsaved.clear()
    return counts


def put_back(counts: Counts) -> None:
    for series, amount in counts.items():
        _unsaved[series] += amount
