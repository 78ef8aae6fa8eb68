"""Webhook deliveries, as the HTTP API returns them."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from covey.types import Model

EVENTS = (
    *("run.succeeded", "run.failed", "run.timed_out", "run.cancelled"),
    *("batch.completed", "batch.paused", "batch.cancelled"),
    *("wait.opened", "wait.closed", "connection.required", "budget.exhausted"),
    *("schedule.skipped", "schedule.failed", "schedule.paused"),
)


class DeliveryStatus(StrEnum):
    PENDING = "pending"
    DELIVERED = "delivered"
    FAILED = "failed"


class DeliveryAttempt(Model):
    at: datetime
    duration_s: float
    status_code: int | None = None
    error: str | None = None


class Delivery(Model):
    id: str
    webhook: str
    type: str
    data: dict[str, Any]
    status: DeliveryStatus
    attempts: list[DeliveryAttempt]
    next_attempt_at: datetime | None
    created_at: datetime
