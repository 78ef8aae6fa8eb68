"""SQLite plans with no statistics, and a wrong index costs nothing until there are a million rows."""

import sqlite3
from contextlib import closing

import pytest

from covey.store import costs, rollups, shares, views
from covey.store.insights import batches, overview
from covey.types import RunStatus
from covey.types.insights import RowGroup


def listing(*given, status=None):
    return views._listing(frozenset(["roots_only", *given]), status)


PLANS = {
    "a backlog": (shares._QUEUED, "runs_under_way"),
    "stragglers to fold": (rollups._STRAGGLERS, "SEARCH rollup_stragglers"),
    "stragglers in a report": (costs._report(rollups.CUTS[0], ("agent",), False), "rollup_stragglers_by_tenant"),
    "recent endings": (overview._endings(60), "runs_by_end"),
    "rows not begun": (overview._COUNTS, "batches_open"),
    "causes": (batches._CAUSES, "runs_failed_rows"),
    "failed rows": (batches._positions(RowGroup.FAILED, True), "runs_failed_rows"),
    "active rows": (batches._positions(RowGroup.ACTIVE, False), "runs_in_window"),
    "runs outside batches": (listing("outside_batches"), "runs_outside_batches"),
    "runs of an agent": (listing("agent"), "runs_by_agent"),
    "failed runs": (listing(status=RunStatus.FAILED), "runs_unsuccessful"),
    "queued runs": (listing(status=RunStatus.QUEUED), "runs_under_way"),
    "runs of a session": (listing("session_id"), "runs_by_session"),
    "runs of a schedule": (listing("schedule_id"), "runs_by_schedule"),
    "waiting runs": (listing(status=RunStatus.WAITING), "runs_under_way"),
}


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
def test_reports_read_the_index_that_is_meant_for_them(store, location):
    with closing(sqlite3.connect(location)) as connection:
        for name, (query, expected) in PLANS.items():
            sql = query.compiled("sqlite")[0]
            plan = " ".join(row[3] for row in connection.execute(f"EXPLAIN QUERY PLAN {sql}", [None] * sql.count("?")))
            assert expected in plan, (name, plan)
