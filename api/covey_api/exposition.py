"""The fleet's metrics in Prometheus's text format."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, product
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString

from covey import metrics
from covey.config import Config
from covey.store.census import Census
from covey.types import Priority, RunStatus, WaitKind, Worker

Series = Mapping[tuple[str, ...], float]

_ALERTING_FAILURES = ("internal_error", "worker_crashed", "config_error")
_MODEL_FAILURES = ("rate_limited", "model_auth", "quota_exceeded", "model_unavailable", "model_timeout")


def render(config: Config, census: Census, workers: Sequence[Worker], totals: Series, *, redis_up: bool) -> bytes:
    class Fleet:
        def collect(self) -> Iterator[Metric]:
            yield _gauge("redis_up", "Whether this API reaches Redis.", (), {(): redis_up})
            yield from _of_queues(config, census, workers)
            yield from _of_waits(census)
            yield from _of_automation(config, census)
            yield from _of_totals({**dict.fromkeys(_expected(config), 0.0), **totals})

    return generate_latest(Fleet())


def _gauge(name: str, help: str, labels: Sequence[str], series: Mapping[Any, float], *zeros: Sequence[str]) -> Metric:
    """`zeros` has the values of each label that are shown even when there is nothing to count."""
    family = GaugeMetricFamily(f"covey_{name}", help, labels=labels)
    for values, value in sorted({**dict.fromkeys(product(*zeros), 0.0), **series}.items()):
        family.add_metric(values, value)
    return family


def _age(since: float | None) -> float:
    return round(max(0, time.time() - since), 3) if since else 0


def _of_queues(config: Config, census: Census, workers: Sequence[Worker]) -> Iterator[Metric]:
    served = [(queue, worker.concurrency) for worker in workers for queue in worker.queues]
    queues = list({*config.queues, *(row[0] for rows in (served, census.queued, census.running) for row in rows)})
    lanes, slots = ("queue", "priority"), Counter[tuple[str, ...]]()
    for queue, concurrency in served:
        slots[queue,] += concurrency
    counts = {(queue, priority): count for queue, priority, count, _ in census.queued}
    yield _gauge("runs_queued", "The backlog: runs that wait only for a worker.", lanes, counts, queues, list(Priority))
    ages = {(queue, priority): _age(since) for queue, priority, _, since in census.queued}
    yield _gauge("oldest_queued_seconds", "Age of the oldest queued run.", lanes, ages, queues, list(Priority))
    running = {(queue,): count for queue, count in census.running}
    yield _gauge("runs_running", "Runs in a worker's hands.", ["queue"], running, queues)
    yield _gauge("workers", "Workers with a live lease.", ["queue"], Counter((queue,) for queue, _ in served), queues)
    yield _gauge("worker_slots", "The concurrency of those workers, summed.", ["queue"], slots, queues)


def _of_waits(census: Census) -> Iterator[Metric]:
    yield _gauge("waits", "Open waits.", ["kind"], {(row[0],): row[1] for row in census.waits}, list(WaitKind))
    ages = {(row[0],): _age(row[2]) for row in census.waits}
    yield _gauge("oldest_wait_seconds", "Age of the oldest open wait.", ["kind"], ages, list(WaitKind))
    due = [*(row[3] for row in census.waits), census.schedules[0][0]]
    yield _gauge("timer_lag_seconds", "How overdue the latest timer or schedule is.", (), {(): max(map(_age, due))})


def _of_automation(config: Config, census: Census) -> Iterator[Metric]:
    rows, paused = Counter[tuple[str, ...]](), Counter[tuple[str, ...]]()
    for phase, code, count, unstarted in census.batches:
        rows[phase,] += unstarted
        if phase == "paused":
            paused[code or "",] += count
    yield _gauge("batch_rows_pending", "Rows that are not runs yet.", ["batch_status"], rows, ["running", "paused"])
    yield _gauge("batches_paused", "Paused batches, by the code of the cause.", ["code"], paused, [""])
    names = list(config.webhooks)
    pending = {(name,): count for name, count, _ in census.deliveries}
    yield _gauge("webhook_backlog", "Events not delivered yet.", ["webhook"], pending, names)
    ages = {(name,): _age(since) for name, _, since in census.deliveries}
    yield _gauge("oldest_webhook_seconds", "Age of the oldest of them.", ["webhook"], ages, names)


def _expected(config: Config) -> Iterator[tuple[str, ...]]:
    """Prometheus sees no increase in a series that it has not seen at zero, and the first is the one to alert on."""
    models = {model.model for model in config.models.values() if "${" not in model.model}
    models |= {agent.model for agent in config.agents.values() if agent.model and agent.model not in config.models}
    yield metrics.RUNS_ENDED.name, RunStatus.SUCCEEDED, ""
    yield from product([metrics.RUNS_ENDED.name], [RunStatus.FAILED], _ALERTING_FAILURES)
    yield from product([metrics.MODEL_FAILURES.name], models, _MODEL_FAILURES)
    yield from product([metrics.TOKENS.name], models, ["input", "output", "cache_read", "cache_write"])
    yield from product([metrics.SPEND.name], [*models, ""])
    yield from product([metrics.REFUNDS.name])
    yield from product([metrics.UNKNOWN_COSTS.name], models)
    yield from product([metrics.RECOVERIES.name], ["worker_lost", "message_lost"])
    yield from product([metrics.HAND_BACKS.name], ["drain", "unfit"])
    yield from product([metrics.RESPONSES.name], ["429", "500", "503"])


def _of_totals(totals: Series) -> Iterator[Metric]:
    for metric in metrics.ALL:
        # A release may give a metric other labels. The rows of the old ones are then left out.
        size = 1 + len(metric.labels) + isinstance(metric, metrics.Histogram)
        own = {key[1:]: total for key, total in sorted(totals.items()) if key[0] == metric.name and len(key) == size}
        yield (_histogram if isinstance(metric, metrics.Histogram) else _counter)(metric, own)


def _counter(metric: metrics.Metric, series: Series) -> Metric:
    family = CounterMetricFamily(metric.name, metric.help, labels=metric.labels)
    for labels, total in series.items():
        family.add_metric(labels, round(total, 9))
    return family


def _histogram(metric: metrics.Metric, series: Series) -> Metric:
    family = HistogramMetricFamily(metric.name, metric.help, labels=metric.labels)
    grouped: defaultdict[tuple[str, ...], dict[str, float]] = defaultdict(dict)
    for labels, total in series.items():
        grouped[labels[:-1]][labels[-1]] = total
    for labels, parts in grouped.items():
        counts = accumulate(parts.get(str(bound), 0) for bound in metrics.BOUNDS)
        buckets = list(zip(map(floatToGoString, metrics.BOUNDS), counts, strict=True))
        family.add_metric(labels, buckets, parts.get(metrics.SUM, 0))
    return family
