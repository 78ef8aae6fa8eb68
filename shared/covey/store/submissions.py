"""How runs come to exist."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from sqlalchemy import bindparam, select

from covey import tracing
from covey.definition import Definition
from covey.errors import ApiError, invalid
from covey.ids import new_id
from covey.money import to_nanos
from covey.store import budgets, pins, waits
from covey.store.database import Duplicate
from covey.store.moves import enqueue
from covey.store.sql import Query
from covey.store.state import Place, RunState
from covey.store.store import Store
from covey.store.tables import runs
from covey.store.transaction import Transaction
from covey.text import dump
from covey.types import Priority, WaitKind


@dataclass(frozen=True)
class NewRun:
    tenant: str
    agent: str
    definition: Definition
    input: str
    queue: str
    user: str | None = None
    priority: str = Priority.NORMAL
    timeout: float | None = None
    stream: bool = False
    metadata: Mapping[str, Any] = field(default_factory=dict)
    fork_turn: int | None = None
    budget_usd: Decimal | None = None
    shared_budget: str | None = None
    files: Sequence[str] = ()
    finish_by: float | None = None


@dataclass(frozen=True)
class Idempotency:
    key: str
    request_digest: str

    def require_same(self, earlier_digest: str) -> None:
        if earlier_digest != self.request_digest:
            raise invalid("This Idempotency-Key was already used for a different request.", "idempotency_key_reused")


_BY_KEY = Query(
    select(runs.c.id, runs.c.session_id, runs.c.request_digest).where(
        runs.c.tenant == bindparam("tenant"), runs.c.idempotency_key == bindparam("key")
    )
)


async def submit_run(
    store: Store,
    new: NewRun,
    *,
    start_at: float | None = None,
    idempotency: Idempotency | None = None,
    on_id: Callable[[str], None] = lambda _: None,
) -> str:
    """Store a root run that is a part of nothing, and queue it."""

    async def place(tx: Transaction) -> RunState:
        run = create(tx, new, idempotency=idempotency)
        if start_at is not None and start_at > tx.now:
            await waits.open_wait(tx, run, waits.Want(WaitKind.TIMER, due_at=start_at))
        else:
            enqueue(tx, run)
        return run

    return await submit(store, new, place, (), idempotency, on_id)


async def submit(
    store: Store,
    new: NewRun,
    place: Callable[[Transaction], Awaitable[RunState]],
    lock: Sequence[str],
    idempotency: Idempotency | None,
    on_id: Callable[[str], None],
) -> str:
    """A key that was used before returns the run that it made. `on_id` learns the job's id before it is published."""

    async def apply(tx: Transaction) -> str:
        await tx.shares.accept(tx.fetch, new.tenant)
        run = await place(tx)
        pins.pin(tx, new.definition, run.job_id, store.stored_definitions)
        on_id(run.job_id)
        return run.id

    try:
        run_id = await store.write(apply, lock)
    except (Duplicate, ApiError):
        found = await store.fetch(_BY_KEY, tenant=new.tenant, key=idempotency.key) if idempotency else ()
        if not (idempotency and found):
            raise
        earlier, session_id, digest = found[0]
        idempotency.require_same(digest)
        on_id(session_id or earlier)
        return str(earlier)
    if len(store.stored_definitions) < 10_000:
        store.stored_definitions.add(new.definition.shared.digest)
    return run_id


def create(
    tx: Transaction,
    new: NewRun,
    *,
    parent: RunState | None = None,
    group_id: str | None = None,
    place: Place | None = None,
    idempotency: Idempotency | None = None,
) -> RunState:
    """A new run, held."""
    run_id = new_id("run")
    path, parent_id = (f"{parent.path}/{run_id}", parent.id) if parent else (run_id, None)
    cap, inherited = (
        None if new.budget_usd is None else to_nanos(new.budget_usd),
        parent.budgets if parent else new.shared_budget,
    )
    if cap is not None:
        budgets.create(tx, budgets.id_for(run_id), new.tenant, cap)
        inherited = f"{inherited or ''} {budgets.id_for(run_id)}".strip()
    run = RunState(
        run_id,
        new.tenant,
        new.user,
        new.agent,
        new.queue,
        new.priority,
        new.timeout,
        path,
        parent_id,
        group_id,
        inherited,
        *(parent.place_of_children if parent else place or Place()),
    )
    tx.create(
        run,
        definition=new.definition.digest,
        input=dump(new.input),
        files=" ".join(new.files) or None,
        meta=dump(new.metadata),
        trace=None if run.is_row else tracing.current(),  # A whole batch would be too large for one trace.
        budget=cap,
        stream=new.stream,
        finish_by=new.finish_by,
        fork_turn=new.fork_turn,
        idempotency_key=idempotency and idempotency.key,
        request_digest=idempotency and idempotency.request_digest,
        created_at=tx.now,
        output=None,
        error=None,
    )
    return run
