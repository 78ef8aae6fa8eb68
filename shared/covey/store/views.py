"""Runs as callers see them, with the totals of their trees."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from pydantic_core import from_json
from sqlalchemy import Integer, bindparam, func, select, true

from covey.errors import not_found
from covey.ids import first_id_at, may_be_id
from covey.money import from_nanos
from covey.store import waits
from covey.store.database import Record
from covey.store.sql import Query, among, below, word
from covey.store.state import HELD, SPENDING, public_status, root_of
from covey.store.store import Store
from covey.store.submissions import NewRun
from covey.store.tables import runs
from covey.store.tables import waits as wait_rows
from covey.types import Page, Run, RunStatus, Wait

_MATCHED = ("agent", "user_id", "queue", "parent_id", "group_id", "session_id", "schedule_id")
_SUMMED = ("open_waits", *SPENDING)

_descendant = runs.alias("descendant")
_BY_ID = Query(select(runs).where(among(runs.c.id, "ids")), by_key=True)
_TREE_TOTALS = Query(
    select(runs.c.id, func.count().label("subagents"), *(func.sum(_descendant.c[n]).label(n) for n in _SUMMED))
    .join_from(runs, _descendant, below(_descendant.c.path, runs.c.path) & _descendant.c.parent_id.is_not(None))
    .where(among(runs.c.id, "ids"))
    .group_by(runs.c.id)
)
_WAITS = Query(select(wait_rows).where(among(wait_rows.c.path, "paths"), waits.OPEN).order_by(wait_rows.c.id))
_WAITS_BELOW = Query(
    select(wait_rows)
    .where(below(wait_rows.c.path, bindparam("path", type_=runs.c.path.type)), waits.OPEN, waits.ON_PERSON)
    .order_by(wait_rows.c.path)
    .limit(100)
)
_POSITION = Query(select(runs.c.seq, runs.c.finished_at).where(runs.c.id == bindparam("id")))


@dataclass(frozen=True)
class RunFilter:
    status: RunStatus | None = None
    agent: str | None = None
    user_id: str | None = None
    queue: str | None = None
    parent_id: str | None = None
    group_id: str | None = None
    session_id: str | None = None
    schedule_id: str | None = None
    since: float | None = None
    until: float | None = None
    roots_only: bool = False
    outside_batches: bool = False


async def get_run(store: Store, tenant: str, run_id: str) -> Run:
    run = await store.load(_runs_by_id, run_id) if may_be_id(run_id) else None
    if run is None or run.tenant != tenant:
        raise not_found("run", run_id)
    return run


async def _runs_by_id(store: Store, ids: list[str]) -> Sequence[Run | None]:
    found = {run.id: run for run in await _present(store, await store.fetch(_BY_ID, ids=ids))}
    return [found.get(run_id) for run_id in ids]


def as_submitted(run_id: str, new: NewRun) -> Run:
    """A run that has just been stored, without reading it back."""
    blank = dict.fromkeys(Run.model_fields) | {"waits": [], "usage": {}, "subagents": 0}
    costs = {"cost_usd": 0, "own_cost_usd": 0, "cost_complete": True}
    own = {"id": run_id, "root_id": run_id, "status": RunStatus.QUEUED, "created_at": time.time()}
    return Run.model_validate(blank | vars(new) | costs | own)


async def journal_position(store: Store, run_id: str) -> tuple[int, bool]:
    """The run's last entry, and whether the run had ended with it."""
    for seq, finished_at in await store.fetch(_POSITION, id=run_id):
        return seq, finished_at is not None
    return 0, True  # It has been deleted.


async def list_runs(store: Store, tenant: str, where: RunFilter, *, limit: int, cursor: str | None = None) -> Page[Run]:
    """Newest first, except that the children of one run come in input order."""
    given = {**vars(where), "cursor": cursor}
    params = {name: value for name, value in given.items() if value is not None and value is not False}
    # No index has the time, but ids do, give or take a clock that was set back.
    ids = {
        "since_id": first_id_at("run", (where.since or 0) - 3600),
        "until_id": first_id_at("run", (where.until or 0) + 3600),
    }
    # A query for each stored status, since only then does an index have them in order.
    stored = [HELD, where.status] if where.status is RunStatus.QUEUED else [where.status]
    found = {
        row["id"]: row
        for status in stored
        for row in await store.fetch(
            _listing(frozenset(params), status), **params, **ids, tenant=tenant, limit=limit + 1
        )
    }
    rows = [found[run_id] for run_id in sorted(found, reverse=where.parent_id is None)]
    data = await _present(store, rows[:limit])
    return Page(data=data, next_cursor=data[-1].id if len(rows) > limit else None)


@cache
def _listing(given: frozenset[str], status: str | None) -> Query:
    ascending = "parent_id" in given
    # As an expression it fits no index, so SQLite takes the session's or the schedule's.
    tenant = runs.c.tenant.concat(word("")) if given & {"session_id", "schedule_id"} else runs.c.tenant
    conditions = {
        **{name: runs.c[name] == bindparam(name) for name in _MATCHED},
        # The caller has found the parent within its tenant. Saying so again would lead SQLite to the wrong index.
        "tenant": true() if ascending else tenant == bindparam("tenant"),
        "since": (runs.c.created_at >= bindparam("since")) & (runs.c.id > bindparam("since_id")),
        "until": (runs.c.created_at < bindparam("until")) & (runs.c.id < bindparam("until_id")),
        "roots_only": runs.c.parent_id.is_(None),
        "outside_batches": runs.c.batch_id.is_(None),
        "cursor": runs.c.id > bindparam("cursor") if ascending else runs.c.id < bindparam("cursor"),
    }
    statement = select(runs).where(*(conditions[name] for name in given - {"status"} | {"tenant"}))
    if status:
        statement = statement.where(runs.c.status == word(status))
    return Query(
        statement.order_by(runs.c.id if ascending else runs.c.id.desc()).limit(bindparam("limit", type_=Integer))
    )


async def _present(store: Store, rows: Sequence[Record]) -> list[Run]:
    trees: dict[str, Record] = {}
    open_waits: dict[str, list[Wait]] = defaultdict(list)
    if parents := [row["id"] for row in rows if row["children"]]:
        trees = {total["id"]: total for total in await store.fetch(_TREE_TOTALS, ids=parents)}
    if waiting := [row["path"] for row in rows if row["open_waits"]]:
        for wait in await store.fetch(_WAITS, paths=waiting):
            open_waits[wait["run_id"]].append(waits.view(wait))
    for row in rows:
        if row["id"] in trees and trees[row["id"]]["open_waits"]:
            open_waits[row["id"]] += map(waits.view, await store.fetch(_WAITS_BELOW, path=row["path"]))
    return [_view(row, trees.get(row["id"]), open_waits.get(row["id"], [])) for row in rows]


def _view(row: Record, tree: Record | None, open_waits: list[Wait]) -> Run:
    total = {name: row[name] + (int(tree[name]) if tree else 0) for name in _SUMMED}
    return Run.model_validate(
        {
            **dict(row),
            "status": public_status(row["status"]),
            "user": row["user_id"],
            "root_id": root_of(row["path"]),
            "parent_call_id": row["group_id"],
            "input": from_json(row["input"]),
            "files": (row["files"] or "").split(),
            "metadata": from_json(row["meta"]),
            "output": row["output"] and from_json(row["output"]),
            "error": row["error"] and from_json(row["error"]),
            "waits": open_waits,
            "cost_usd": from_nanos(total["cost"]),
            "own_cost_usd": from_nanos(row["cost"]),
            "budget_usd": row["budget"] and from_nanos(row["budget"]),
            "cost_complete": not total["unknown_costs"],
            "usage": total,
            "subagents": tree["subagents"] if tree else 0,
        }
    )
