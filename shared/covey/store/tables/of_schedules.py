"""Schedules, and their histories."""

from sqlalchemy import Double, Index, Text

from covey.store.tables.base import KEY, Row, column, partial


class ScheduleRow(Row, table=True):
    __tablename__ = "schedules"
    __table_args__ = (
        Index("schedules_by_name", "tenant", "name", unique=True),
        partial("schedules_due", "due_at", where="due_at IS NOT NULL"),
        partial("schedules_by_session", "session_id", where="session_id IS NOT NULL"),
    )

    id: str = column(KEY, key=True)
    tenant: str = column(KEY)
    name: str = column(KEY)
    user_id: str | None = column(KEY)
    spec: str = column(Text)
    in_config: bool
    by_operator: bool
    created_at: float = column(Double)
    paused: bool
    pause_reason: str | None = column(Text)
    # The first instant that has no firing yet, and when a worker should next look at the schedule.
    next_at: float | None = column(Double)
    due_at: float | None = column(Double)
    # Every instant up to here has been dealt with, by a clock that may be ahead of the one that sets `next_at` anew.
    taken_until: float = column(Double)
    queued: int
    failures: int
    last_success_at: float | None = column(Double)
    session_id: str | None = column(KEY)


class FiringRow(Row, table=True):
    __tablename__ = "firings"
    __table_args__ = (
        partial("firings_queued", "schedule_id", "scheduled_at", where="status = 'queued'"),
        partial("firings_by_age", "scheduled_at", where="status != 'queued' AND status != 'started'"),
    )

    schedule_id: str = column(KEY, key=True)
    scheduled_at: float = column(Double, key=True)
    trigger: str = column(KEY)
    status: str = column(KEY)
    reason: str | None = column(Text)
    run_id: str | None = column(KEY)
