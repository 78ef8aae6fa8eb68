"""Reads of what a run was asked and what it has done."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json
from sqlalchemy import Integer, bindparam, func, select, union_all

from covey.journal import STEPS, Entry
from covey.store.sql import Query, among, word
from covey.store.store import Store
from covey.store.tables import batches, definitions, journal, outputs, private_definitions, runs
from covey.text import dump


@dataclass(frozen=True)
class Assignment:
    """What a run was asked to do, and under which limits."""

    id: str
    tenant: str
    user_id: str | None
    agent: str
    definition: str
    queue: str
    priority: str
    stream: bool
    finish_by: float | None
    parent_id: str | None
    fork_turn: int | None
    budgets: str | None
    session_id: str | None
    session_position: int | None
    batch_id: str | None
    batch_budget: str | None
    files: str | None
    trace: str | None
    input: str
    meta: Mapping[str, Any]


_entries = select(journal.c.seq, journal.c.kind, journal.c.data, journal.c.at).order_by(journal.c.seq)
_of_run = journal.c.run_id == bindparam("run")
_batch_budget = select(batches.c.budget_id).where(batches.c.id == runs.c.batch_id).scalar_subquery()
_assigned = [_batch_budget if name == "batch_budget" else runs.c[name] for name in Assignment.__annotations__]

_ASSIGNMENTS = Query(select(*_assigned).where(among(runs.c.id, "ids")), by_key=True)
_shared, _private = definitions.c, private_definitions.c
_base = select(_shared.body).where(_shared.digest == _private.base).scalar_subquery()
_DEFINITION = Query(
    union_all(
        select(_shared.body, word("{}")).where(_shared.digest == bindparam("digest")),
        select(_base, _private.body).where(_private.digest == bindparam("digest")),
    ).limit(1)
)
_STEPS = Query(_entries.where(_of_run, among(journal.c.kind, "kinds")))
_RANGE = Query(_entries.where(_of_run, journal.c.seq > bindparam("after"), journal.c.seq <= bindparam("until")))
_OUTPUT = Query(
    select(
        func.substr(outputs.c.content, bindparam("start", type_=Integer), bindparam("size", type_=Integer)),
        func.length(outputs.c.content),
        outputs.c.run_id,
    ).where(outputs.c.call_id == bindparam("call"))
)


async def read_assignment(store: Store, run_id: str) -> Assignment:
    found: Assignment = await store.load(_assignments, run_id)
    return found


async def _assignments(store: Store, ids: list[str]) -> Sequence[Any]:
    found = {}
    for *plain, text, meta in await store.fetch(_ASSIGNMENTS, ids=ids):
        values = [*plain, from_json(text), from_json(meta)]
        found[plain[0]] = Assignment(*values)
    return [found.get(run_id) or LookupError(run_id) for run_id in ids]


async def read_definition(store: Store, digest: str) -> str:
    [(shared, private)] = await store.fetch(_DEFINITION, digest=digest)
    return dump(from_json(shared) | from_json(private))


async def read_steps(store: Store, run_id: str) -> list[Entry]:
    return [Entry(*row) for row in await store.fetch(_STEPS, run=run_id, kinds=list(STEPS))]


async def read_entries(store: Store, run_id: str, after: int, until: int) -> list[Entry]:
    return [Entry(*row) for row in await store.fetch(_RANGE, run=run_id, after=after, until=until)]


async def read_output(
    store: Store, run_ids: Sequence[str], call_id: str, offset: int, size: int
) -> tuple[bytes, int] | None:
    """A slice of an output that one of these runs kept, and the output's whole length."""
    for content, length, run_id in await store.fetch(_OUTPUT, call=call_id, start=offset + 1, size=size):
        if run_id in run_ids:
            return content, length
    return None
