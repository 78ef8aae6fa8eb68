"""Which run's call puts a shared prompt prefix into a provider's cache."""

from sqlalchemy import bindparam, delete, update

from covey.store.sql import Query
from covey.store.store import Store
from covey.store.tables import warm_prefixes as prefixes
from covey.store.transaction import Transaction

_KEPT = 240
"""Less than the five minutes that providers keep an entry after its last use."""
_WARMS_WITHIN = 10
"""An entry can be read once its first reply has begun, which a caller who does not stream cannot see."""

_this = prefixes.c.key == bindparam("prefix")
_CLAIM = Query(
    lambda insert: (
        insert(prefixes)
        .values(key=bindparam("prefix"), warm_at=bindparam("warm"), cold_at=bindparam("cold"))
        .on_conflict_do_update(
            index_elements=["key"],
            set_={"warm_at": bindparam("warm"), "cold_at": bindparam("cold")},
            where=prefixes.c.cold_at <= bindparam("now"),
        )
        .returning(prefixes.c.key)
    )
)
_TOUCH = Query(update(prefixes).where(_this).values(cold_at=bindparam("cold")).returning(prefixes.c.warm_at))
_REPORT = Query(update(prefixes).where(_this).values(warm_at=bindparam("now"), cold_at=bindparam("cold")))
_FORGET = Query(delete(prefixes).where(prefixes.c.cold_at < bindparam("now")))


async def claim_prefix(store: Store, key: str) -> float | None:
    """When it can be read, or None if the caller is the one to write it."""

    async def apply(tx: Transaction) -> float | None:
        times = {"prefix": key, "now": tx.now, "warm": tx.now + _WARMS_WITHIN, "cold": tx.now + _KEPT}
        return None if await tx.fetch(_CLAIM, **times) else (await tx.fetch(_TOUCH, **times))[0][0]

    return await store.write(apply, patient=True)


def report_prefix(store: Store, key: str, *, written: bool) -> None:
    store.write(lambda tx: tx.fetch(_REPORT, prefix=key, now=tx.now, cold=tx.now + _KEPT * written), patient=True)


async def forget_cold_prefixes(store: Store) -> None:
    await store.write(lambda tx: tx.fetch(_FORGET, now=tx.now))
