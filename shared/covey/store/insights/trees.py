"""A run's subagents in the order of a walk down its tree, and its journal, each a page at a time."""

from collections import Counter
from functools import cache
from typing import Any

from pydantic_core import from_json
from sqlalchemy import Integer, bindparam, func, select

from covey.errors import not_found
from covey.ids import may_be_id
from covey.journal import Entry
from covey.money import from_nanos
from covey.store.database import Record
from covey.store.sql import Query, among, below
from covey.store.state import HELD, public_status
from covey.store.store import Store
from covey.store.tables import journal, runs
from covey.types import RunStatus
from covey.types.insights import Node, Tree

TASK = func.substr(runs.c.input, 1, 300).label("task")

_limit = bindparam("limit", type_=Integer)
_below = runs.alias("descendant")
_SHOWN = "id parent_id group_id path agent status error cost unknown_costs children created_at started_at finished_at"

_PLACE = Query(select(runs.c.tenant, runs.c.path).where(runs.c.id == bindparam("id")))
_TOTALS = Query(
    select(runs.c.id, func.count(), func.sum(_below.c.cost), func.sum(_below.c.unknown_costs))
    .join_from(runs, _below, below(_below.c.path, runs.c.path) & _below.c.parent_id.is_not(None))
    .where(among(runs.c.id, "ids"))
    .group_by(runs.c.id)
)
_ENTRIES = Query(
    select(*journal.c["seq", "kind", "data", "at"])
    .where(journal.c.run_id == bindparam("run"), journal.c.seq > bindparam("after"), ~among(journal.c.kind, "without"))
    .order_by(journal.c.seq)
    .limit(_limit)
)


def task_of(row: Record) -> str:
    """The column holds JSON, which `TASK` may have cut anywhere."""
    return str(from_json(row["task"], allow_partial="trailing-strings"))


@cache
def _walk(of_call: bool, of_status: bool) -> tuple[Query, Query]:
    # One bound on each side, since SQLite seeks by only one.
    within = [runs.c.path > bindparam("after"), runs.c.path < bindparam("before"), runs.c.parent_id.is_not(None)]
    within += [runs.c.group_id == bindparam("call")] * of_call
    nodes = select(*runs.c[*_SHOWN.split()], TASK).where(*within, *[among(runs.c.status, "statuses")] * of_status)
    counts = select(runs.c.status, func.count()).where(*within).group_by(runs.c.status)
    return Query(nodes.order_by(runs.c.path).limit(_limit)), Query(counts)


async def path_of(store: Store, tenant: str, run_id: str) -> str:
    for owner, path in await store.fetch(_PLACE, id=run_id) if may_be_id(run_id) else ():
        if owner == tenant:
            return str(path)
    raise not_found("run", run_id)


async def read_tree(
    store: Store,
    tenant: str,
    run_id: str,
    call_id: str | None,
    status: RunStatus | None,
    limit: int,
    cursor: str | None,
) -> Tree:
    """With `call_id`, only the children that this call made."""
    path = await path_of(store, tenant, run_id)
    nodes, totals = _walk(call_id is not None, status is not None)
    whole: dict[str, Any] = {"after": f"{path}/", "before": f"{path}0", "call": call_id}
    rest = whole | ({"after": max(whole["after"], await path_of(store, tenant, cursor))} if cursor else {})
    statuses = [status, HELD] if status is RunStatus.QUEUED else [status]
    rows = await store.fetch(nodes, **rest, statuses=statuses, limit=limit + 1)
    parents = [row["id"] for row in rows[:limit] if row["children"]]
    beneath = {row[0]: row[1:] for row in await store.fetch(_TOTALS, ids=parents)} if parents else {}
    counts: Counter[RunStatus] = Counter()
    for stored, count in await store.fetch(totals, **whole):
        counts[public_status(stored)] += count
    return Tree(
        data=[_node(row, path, *beneath.get(row["id"], (0, 0, 0))) for row in rows[:limit]],
        next_cursor=rows[limit - 1]["id"] if len(rows) > limit else None,
        counts={status: counts[status] for status in RunStatus},
    )


def _node(row: Record, top: str, subagents: int, cost: int, unknown_costs: int) -> Node:
    return Node.model_validate(
        {
            **dict(row),
            "parent_call_id": row["group_id"],
            "depth": row["path"].count("/") - top.count("/"),
            "status": public_status(row["status"]),
            "task": task_of(row),
            "error": row["error"] and from_json(row["error"]),
            "cost_usd": from_nanos(row["cost"] + int(cost)),
            "cost_complete": not (row["unknown_costs"] or unknown_costs),
            "subagents": subagents,
        }
    )


async def read_journal(store: Store, run_id: str, without: list[str], limit: int, after: int) -> list[Entry]:
    return [Entry(*row) for row in await store.fetch(_ENTRIES, run=run_id, without=without, limit=limit, after=after)]
