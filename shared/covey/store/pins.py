"""Stores the definitions that runs pin. What comes from `covey.toml` is stored once and for good, and the rest for each
tree, session or batch, which takes it along when it is deleted."""

from collections.abc import Container

from sqlalchemy import delete

from covey.definition import Definition
from covey.store.sql import Query, among
from covey.store.tables import definitions, private_definitions
from covey.store.transaction import Transaction

_SHARE = Query(lambda insert: insert(definitions).inline().on_conflict_do_nothing())
_KEEP = Query(lambda insert: insert(private_definitions).inline().on_conflict_do_nothing())
DROP = Query(delete(private_definitions).where(among(private_definitions.c.job_id, "ids")))


def pin(tx: Transaction, definition: Definition, job_id: str, stored: Container[str] = ()) -> None:
    """`stored` has digests of shared definitions that are known to be in the database."""
    shared = definition.shared
    if shared.digest not in stored and shared.digest not in tx.pinned:
        tx.pinned.add(shared.digest)
        tx.insert(_SHARE, {"digest": shared.digest, "body": shared.json_text})
    if definition.private and (key := definition.digest + job_id) not in tx.pinned:
        tx.pinned.add(key)
        keep(tx, definition.digest, job_id, definition.model_dump_json(include=set(definition.private)), shared.digest)


def keep(tx: Transaction, digest: str, job_id: str, body: str, base: str | None = None) -> None:
    tx.insert(_KEEP, {"digest": digest, "job_id": job_id, "base": base, "body": body})
