"""A session's conversation: its runs, after any that it inherited in a fork."""

from collections import defaultdict
from collections.abc import AsyncGenerator, Sequence
from typing import NamedTuple

from pydantic_core import from_json
from sqlalchemy import Integer, bindparam, func, or_, select

from covey.journal import STEPS, Entry
from covey.store.database import Record
from covey.store.sql import Query, among, word
from covey.store.store import Store
from covey.store.tables import inherited_turns, journal, runs

INTERRUPTED = "interrupted"
_PAGE = 25


class Turn(NamedTuple):
    position: int
    run_id: str
    input: str
    files: str | None
    created_at: float
    interrupted: bool
    steps: list[Entry]


_interrupted = runs.c.error.startswith(word(f'{{"code":"{INTERRUPTED}"'))
_turns = select(func.coalesce(runs.c.session_position, 0), *runs.c["id", "input", "files", "created_at"], _interrupted)
_ALONE = Query(_turns.where(runs.c.id == bindparam("run")))
_OWN = Query(
    _turns.where(runs.c.session_id == bindparam("session"), runs.c.session_position < bindparam("before"))
    # A message that was cancelled while it stood in line was never said.
    .where(or_(runs.c.epoch > 0, runs.c.finished_at.is_(None), _interrupted))
    .order_by(runs.c.session_position.desc())
    .limit(bindparam("limit", type_=Integer))
)
_INHERITED = Query(
    select(inherited_turns.c.turn)
    .where(inherited_turns.c.session_id == bindparam("session"), inherited_turns.c.position < bindparam("before"))
    .order_by(inherited_turns.c.position.desc())
    .limit(bindparam("limit", type_=Integer))
)
_STEPS = Query(
    select(*journal.c["run_id", "seq", "kind", "data", "at"])
    .where(among(journal.c.run_id, "runs"), among(journal.c.kind, "kinds"))
    .order_by(journal.c.run_id, journal.c.seq)
)


async def turns_before(store: Store, session_id: str, before: int) -> AsyncGenerator[Turn, None]:
    """Latest first."""
    while before and (rows := await store.fetch(_OWN, session=session_id, before=before, limit=_PAGE)):
        for turn in await _with_steps(store, rows):
            before = turn.position
            yield turn
    while before and (rows := await store.fetch(_INHERITED, session=session_id, before=before, limit=_PAGE)):
        for *head, steps in (from_json(row[0]) for row in rows):
            before = head[0]
            yield Turn._make([*head, [Entry(*step) for step in steps]])


async def turn_alone(store: Store, run_id: str) -> Turn:
    [turn] = await _with_steps(store, await store.fetch(_ALONE, run=run_id))
    return turn


async def _with_steps(store: Store, rows: Sequence[Record]) -> list[Turn]:
    steps = defaultdict(list)
    for run_id, *entry in await store.fetch(_STEPS, runs=[row[1] for row in rows], kinds=list(STEPS)):
        steps[run_id].append(Entry(*entry))
    return [
        Turn(position, run_id, from_json(text), files, at, bool(interrupted), steps[run_id])
        for position, run_id, text, files, at, interrupted in rows
    ]
