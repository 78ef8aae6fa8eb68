"""The consents that workers watch at Arcade."""

from collections.abc import Sequence
from typing import Any

from pydantic_core import from_json
from sqlalchemy import bindparam, case, delete, select, update

from covey.store.database import Record
from covey.store.sql import Query
from covey.store.store import Store
from covey.store.tables import of_connections, table_of
from covey.store.transaction import Transaction
from covey.text import dump

AT_ONCE = 50

_FLOWS_KEPT = 3
_rows = table_of(of_connections.AuthorizationRow)
_this = _rows.c.connection == bindparam("key")
_due = _rows.c.check_at <= bindparam("now")


def _watching(insert: Any) -> Any:
    statement = insert(_rows).inline()
    newer = statement.excluded.generation > _rows.c.generation
    kept = ("generation", "flows", "since", "check_at")
    changes = {name: case((newer, statement.excluded[name]), else_=_rows.c[name]) for name in kept}
    return statement.on_conflict_do_update(index_elements=["connection"], set_={**changes, "asks": _rows.c.asks + 1})


_WATCH = Query(_watching)
_FLOWS = Query(select(_rows.c.flows).where(_this, _rows.c.generation == bindparam("of")))
_RENEW = Query(
    update(_rows).where(_this).values(flows=bindparam("ids"), since=bindparam("now"), check_at=bindparam("now"))
)
_DUE = Query(select(_rows).where(_due).order_by(_rows.c.check_at).limit(AT_ONCE))
_TAKE = Query(update(_rows).where(_this, _due).values(check_at=bindparam("next")).returning(*_rows.c))
_DROP = Query(delete(_rows).where(_this, _rows.c.asks == bindparam("seen")))


def watch(tx: Transaction, connection: str, generation: int, flow: str) -> None:
    """One flow stands for all the runs that want this consent."""
    times = {"since": tx.now, "check_at": tx.now}
    tx.insert(_WATCH, {"connection": connection, "generation": generation, "flows": dump([flow]), "asks": 1, **times})


async def watch_closely(store: Store, connection: str, generation: int, flow: str) -> None:
    """A person is being sent to this flow now. They may still have an earlier one open."""

    async def apply(tx: Transaction) -> None:
        watch(tx, connection, generation, flow)
        for (flows,) in await tx.fetch(_FLOWS, key=connection, of=generation):
            latest = list(dict.fromkeys([flow, *from_json(flows)]))[:_FLOWS_KEPT]
            await tx.fetch(_RENEW, key=connection, ids=dump(latest), now=tx.now)

    await store.write(apply)


async def take_due(store: Store, now: float) -> Sequence[Record]:
    """Each goes to one worker. The pause until its next check grows with its age, from a second to a minute."""
    found = await store.fetch(_DUE, now=now)

    async def apply(tx: Transaction) -> list[Record]:
        taken: list[Record] = []
        for row in sorted(found, key=lambda row: row["connection"]):
            pause = min(60, max(1, (now - row["since"]) / 30))
            taken += await tx.fetch(_TAKE, key=row["connection"], now=now, next=now + pause)
        return taken

    return await store.write(apply) if found else []


async def drop(store: Store, row: Record) -> None:
    """Unless it has been wanted again since it was read."""
    await store.write(lambda tx: tx.fetch(_DROP, key=row["connection"], seen=row["asks"]))
