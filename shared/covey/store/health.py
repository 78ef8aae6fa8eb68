"""What workers have seen of MCP servers. The API reaches no server itself, so it asks for a look through this table."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import bindparam, case, select, update

from covey.store.database import Record
from covey.store.sql import Query, among
from covey.store.store import Store
from covey.store.tables import health
from covey.store.transaction import Transaction
from covey.types.connections import Server

_KEY = ["tenant", "user_id", "server"]
_untaken = (health.c.taken < health.c.asked, among(health.c.server, "servers"))


def _reporting(insert: Any) -> Any:
    statement = insert(health).inline()
    newer = statement.excluded.answered > health.c.answered
    answered = case((newer, statement.excluded.answered), else_=health.c.answered)
    return statement.on_conflict_do_update(
        index_elements=_KEY, set_={"report": statement.excluded.report, "answered": answered}
    )


_REPORT = Query(_reporting)
_ASK = Query(
    lambda insert: (
        insert(health)
        .on_conflict_do_update(index_elements=_KEY, set_={"asked": health.c.asked + 1})
        .returning(health.c.asked)
    )
)
_ANY_UNTAKEN = Query(select(health.c.server).where(*_untaken).limit(1))
_TAKE = Query(update(health).where(*_untaken).values(taken=health.c.asked).returning(*health.c[*_KEY, "asked"]))
_OF_USER = Query(select(health).where(health.c.tenant == bindparam("tenant"), health.c.user_id == bindparam("user")))


def _row(tenant: str, user: str | None, server: str, **values: Any) -> dict[str, Any]:
    blank = {"report": None, "asked": 0, "taken": 0, "answered": 0}
    return {"tenant": tenant, "user_id": user or "", "server": server, **blank, **values}


async def report_health(store: Store, tenant: str, report: Server, answers: int = 0) -> None:
    row = _row(tenant, report.user, report.name, report=report.model_dump_json(), answered=answers)

    async def apply(tx: Transaction) -> None:
        tx.insert(_REPORT, row)

    await store.write(apply)


async def ask_for_probe(store: Store, tenant: str, user: str | None, server: str) -> int:
    """Returns the request's number."""
    [(number,)] = await store.write(lambda tx: tx.fetch(_ASK, **_row(tenant, user, server, asked=1)))
    return int(number)


async def take_probes(store: Store, servers: list[str]) -> Sequence[Record]:
    if not await store.fetch(_ANY_UNTAKEN, servers=servers):
        return []
    return await store.write(lambda tx: tx.fetch(_TAKE, servers=servers))


async def read_health(store: Store, tenant: str, user: str | None) -> dict[str, tuple[Server, int]]:
    """By server, the last report and the number of the last request that was answered."""
    rows = await store.fetch(_OF_USER, tenant=tenant, user=user or "")
    return {
        row["server"]: (Server.model_validate_json(row["report"]), row["answered"]) for row in rows if row["report"]
    }
