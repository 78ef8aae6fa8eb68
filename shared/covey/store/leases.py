"""Workers' leases, on the database's clock."""

import json
from dataclasses import dataclass

from sqlalchemy import Double, bindparam, delete, exists, func, select

from covey.store import writers
from covey.store.database import Database
from covey.store.sql import DatabaseTime, Query
from covey.store.store import Store
from covey.store.tables import runs, workers
from covey.types import Worker


@dataclass(frozen=True)
class Registration:
    id: str
    name: str
    queues: tuple[str, ...]
    concurrency: int
    started_at: float


_until = DatabaseTime() + bindparam("seconds", type_=Double)
_owned = runs.c.owner == workers.c.id

_RENEW = Query(
    lambda insert: (
        insert(workers)
        .inline()
        .values({name: bindparam(name) for name in Registration.__annotations__} | {"expires_at": _until})
        .on_conflict_do_update(index_elements=["id"], set_={"expires_at": _until})
    )
)
_LIVE = Query(
    select(workers, select(func.count()).where(_owned).scalar_subquery().label("running"))
    .where(workers.c.expires_at > DatabaseTime())
    .order_by(workers.c.id)
)
# An expired row stays for a week: its worker may only be frozen, and claim a run before it next renews.
_FORGET = Query(delete(workers).where(workers.c.expires_at < DatabaseTime() - 7 * 86400.0, ~exists().where(_owned)))


async def renew_lease(database: Database, worker: Registration, seconds: float) -> None:
    """Zero seconds gives the lease up."""
    await database.fetch(_RENEW, {**vars(worker), "queues": json.dumps(worker.queues), "seconds": float(seconds)})


async def live_workers(store: Store) -> list[Worker]:
    return [Worker(**{**dict(row), "queues": json.loads(row["queues"])}) for row in await store.fetch(_LIVE)]


async def forget_old_workers(store: Store) -> None:
    await store.write(lambda tx: tx.fetch(_FORGET))
    await store.write(lambda tx: tx.fetch(writers.FORGET))
