"""Sums the ledger and the runs that have ended, a minute behind the present, so that reports need not read them all."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Double,
    Table,
    bindparam,
    case,
    delete,
    func,
    literal_column,
    or_,
    select,
    update,
)

from covey.errors import CoveyError
from covey.store.database import Record
from covey.store.ledger import SAVINGS, CallStatus
from covey.store.sql import DatabaseTime, Query, among, insert_into, word
from covey.store.state import TOKENS, TRASH
from covey.store.store import Store
from covey.store.sums import (
    COUNTED,
    CUTS,
    DAY,
    HOUR,
    MINUTE,
    NAMES,
    ZERO,
    endings,
    marks,
    of_stragglers,
    spend,
    start_of,
    stragglers,
)
from covey.store.tables import ledger, runs
from covey.store.transaction import Transaction

LAG = 60
"""Every row is committed within this many seconds of the time that it bears."""
CHUNK = 2000
_STRAGGLERS_AT_ONCE = 200
# A call that was cut off can still be settled by a worker that was only frozen. A week is as long as one is remembered.
_LAST_WORD = 7 * DAY


_billed = or_(ledger.c.status == word(CallStatus.ANSWERED), ledger.c.status == word(CallStatus.CUT_OFF))
_ONE = literal_column("1", BigInteger)
MEASURES: dict[str, ColumnElement[Any]] = {
    "model_calls": case((_billed, _ONE), else_=ZERO),
    "unknown_costs": case((ledger.c.cost.is_(None), _ONE), else_=ZERO),
    "cost": func.coalesce(ledger.c.cost, ZERO),
    "counted": COUNTED,
    **{name: ledger.c[name] for name in (*SAVINGS, *TOKENS)},
}
"""What one ledger row adds to each sum."""


def _adding(sums: Table) -> Query:
    def upsert(insert: Any) -> Any:
        statement = insert(sums).inline()
        added = {c.name: c + statement.excluded[c.name] for c in sums.c if not c.primary_key}
        return statement.on_conflict_do_update(index_elements=list(sums.primary_key), set_=added)

    return Query(upsert)


def _first(moment: ColumnElement[Any], *conditions: ColumnElement[bool], skip: int = 0) -> ColumnElement[Any]:
    return select(moment).where(*conditions).order_by(moment).offset(skip).limit(1).scalar_subquery()


_since, _until = bindparam("since", type_=Double), bindparam("until", type_=Double)
_this = marks.c.name == bindparam("sums")

_MARK = Query(
    select(DatabaseTime(), *(select(c).where(_this).scalar_subquery() for c in marks.c["until", "held_until"]))
)
_BEGIN = Query(
    lambda insert: (
        insert(marks).inline().values(name=bindparam("sums"), until=0.0, held_until=0.0).on_conflict_do_nothing()
    )
)
# Runs' steps share the commit, and must not wait for another worker's sums.
_LOCK = Query(select(marks.c.until, marks.c.held_until).where(_this).with_for_update(skip_locked=True))
_MOVE = Query(update(marks).where(_this).values(until=bindparam("to"), held_until=bindparam("held")))

# From tenant to tenant along the index, since the ledger has none by time alone.
_tenants = select(_first(ledger.c.tenant).label("name")).cte("tenants", recursive=True)
_tenants = _tenants.union_all(
    select(_first(ledger.c.tenant, ledger.c.tenant > _tenants.c.name)).where(_tenants.c.name.is_not(None))
)
_TENANTS = Query(select(_tenants.c.name).where(_tenants.c.name.is_not(None)))
_its = ledger.c.tenant == _tenants.c.name
_LEDGER_AHEAD = Query(
    select(
        _tenants.c.name,
        _first(ledger.c.at, _its, ledger.c.at >= _since),
        _first(ledger.c.at, _its, ledger.c.at > _since, skip=CHUNK),
    )
)
_unsettled = or_(
    ledger.c.status == word(CallStatus.OPEN),
    (ledger.c.status == word(CallStatus.CUT_OFF)) & (ledger.c.at > DatabaseTime() - literal_column(f"{_LAST_WORD}.0")),
)
_group = (ledger.c.tenant, start_of(ledger.c.at, MINUTE).label("minute"), *ledger.c[*NAMES])
_straggler = [case((_unsettled, ledger.c[key.name])).label(f"late_{key.name}") for key in stragglers.c]
_LEDGER_SUMS = Query(
    select(*_group, *(func.sum(measure) for measure in MEASURES.values()), *_straggler)
    .where(among(ledger.c.tenant, "tenants"), ledger.c.at >= _since, ledger.c.at < _until)
    .group_by(*_group, *_straggler)
)
_later = select(stragglers).where(stragglers.c.run_id > bindparam("after")).order_by(stragglers.c.run_id)
_page = _later.limit(literal_column(str(_STRAGGLERS_AT_ONCE))).subquery()
_keys = _page.c[*stragglers.primary_key.columns.keys()]
_STRAGGLERS = Query(of_stragglers(*_group, *MEASURES.values(), *_keys, _unsettled.label("unsettled"), some=_page))
_ADD_SPEND, _ADD_ENDINGS, _ADD_STRAGGLER = _adding(spend), _adding(endings), insert_into(stragglers)
_DROP_STRAGGLER = Query(
    delete(stragglers).where(*(key == bindparam(f"key_{key.name}") for key in stragglers.primary_key))
)

_RUNS_AHEAD = Query(
    select(
        word(""),
        _first(runs.c.finished_at, runs.c.finished_at >= _since),
        _first(runs.c.finished_at, runs.c.finished_at > _since, skip=CHUNK),
    )
)
_ending = (runs.c.tenant, start_of(runs.c.finished_at, MINUTE).label("minute"), runs.c.status)
_RUN_SUMS = Query(
    select(*_ending, func.count()).where(runs.c.finished_at >= _since, runs.c.finished_at < _until).group_by(*_ending)
)

Change = Callable[[Transaction], None]

_looked_up_to: WeakKeyDictionary[Store, str] = WeakKeyDictionary()


class _Rollup(NamedTuple):
    sums: Table
    ahead: Query
    """Rows of a tenant, the time of its next row, and that of the row one chunk further on."""
    read: Callable[..., Awaitable[Change]]
    undo: Sequence[Query]


# From the names with an empty one after them, those of each cut.
_PICKS = [(cut, itemgetter(*(n if name in cut.keeps else -1 for n, name in enumerate(NAMES)))) for cut in CUTS]


def _spend_rows(groups: Iterable[Record]) -> list[dict[str, Any]]:
    """Each group has a tenant, a minute, the names and the measures."""
    parts: dict[tuple[Any, ...], list[Sequence[Any]]] = defaultdict(list)
    for tenant, minute, *rest in groups:
        names, amounts = [*(name or "" for name in rest[: len(NAMES)]), ""], rest[len(NAMES) :][: len(MEASURES)]
        for cut, pick in _PICKS:
            parts[tenant, cut.name, minute - minute % cut.step, *pick(names)].append(amounts)
    columns = ("tenant", "cut", "start", *NAMES, *MEASURES)
    totals = ((*key, *map(int, map(sum, zip(*amounts, strict=True)))) for key, amounts in parts.items())
    return [dict(zip(columns, total, strict=True)) for total in totals]


async def _read_ledger(store: Store, **span: Any) -> Change:
    groups = await store.fetch(_LEDGER_SUMS, **span)
    rows = _spend_rows(group for group in groups if group["late_run_id"] is None)
    late = [{key.name: g[f"late_{key.name}"] for key in stragglers.c} for g in groups if g["late_run_id"] is not None]

    def change(tx: Transaction) -> None:
        for row in rows:
            tx.insert(_ADD_SPEND, row)
        for row in late:
            tx.insert(_ADD_STRAGGLER, row)

    return change


async def _read_runs(store: Store, **span: Any) -> Change:
    totals: dict[tuple[str, int, int, str], int] = defaultdict(int)
    for tenant, minute, status, count in await store.fetch(_RUN_SUMS, **span):
        for step in (MINUTE, HOUR) if tenant != TRASH else ():
            totals[tenant, step, minute - minute % step, status] += count

    def change(tx: Transaction) -> None:
        for key, count in totals.items():
            tx.insert(_ADD_ENDINGS, dict(zip(endings.c.keys(), (*key, count), strict=True)))

    return change


_its_time = select(ledger.c.at).where(*(key == ledger.c[key.name] for key in stragglers.c)).scalar_subquery()
_start = bindparam("since", type_=BigInteger)
_ROLLUPS = (
    _Rollup(
        spend,
        _LEDGER_AHEAD,
        _read_ledger,
        [Query(delete(spend).where(spend.c.start >= _start)), Query(delete(stragglers).where(_its_time >= _since))],
    ),
    _Rollup(endings, _RUNS_AHEAD, _read_runs, [Query(delete(endings).where(endings.c.start >= _start))]),
)


async def tenants_in_ledger(store: Store) -> list[str]:
    return [name for (name,) in await store.fetch(_TENANTS)]


async def roll_up(store: Store, lag: float = LAG) -> bool:
    """One bounded step, safe beside other workers'. True if there may be more."""
    more = [await _advance(store, rollup, lag) for rollup in _ROLLUPS]
    return await _fold_stragglers(store) or any(more)


async def _advance(store: Store, rollup: _Rollup, lag: float) -> bool:
    name = rollup.sums.name
    [(now, since, held_until)] = await store.fetch(_MARK, sums=name)
    if since is None:
        await store.write(lambda tx: tx.fetch(_BEGIN, sums=name))
        return True
    clock = time.time()
    if now - clock > LAG / 2:
        await _rewind(store, rollup, clock - LAG, hold_until=now + LAG)
        raise CoveyError(f"This machine's clock is {now - clock:.0f} s behind the database's, so reports are slow.")
    if since > clock - LAG / 2:  # The database's clock has been set back.
        await _rewind(store, rollup, clock - LAG)
        return False
    limit = now - lag
    ahead = [row for row in await store.fetch(rollup.ahead, since=since) if row[1] is not None and row[1] < limit]
    if not ahead or held_until > now:
        return False
    until = min([limit, *(chunk_end for *_, chunk_end in ahead if chunk_end is not None)])
    change = await rollup.read(store, tenants=[row[0] for row in ahead], since=since, until=until)

    async def apply(tx: Transaction) -> bool:
        for mark, held in await tx.fetch(_LOCK, sums=name):
            if mark == since and held <= now:
                change(tx)
                await tx.fetch(_MOVE, sums=name, to=until, held=held)
                return bool(until < limit)
        return False

    return await store.write(apply)


async def _rewind(store: Store, rollup: _Rollup, before: float, hold_until: float = 0) -> None:
    """The rows that this process writes may fall behind the mark, where no report would see them."""
    name, day = rollup.sums.name, int(before // DAY * DAY)

    async def apply(tx: Transaction) -> bool:
        for mark, held in await tx.fetch(_LOCK, sums=name):
            for query in rollup.undo if mark > before else ():
                await tx.fetch(query, since=day)
            await tx.fetch(_MOVE, sums=name, to=float(day) if mark > before else mark, held=max(held, hold_until))
            return True
        return False

    while not await store.write(apply):
        await asyncio.sleep(0.05)


async def _fold_stragglers(store: Store) -> bool:
    """A page at each step, round and round: every call that is parked in a provider's batch is among them."""

    async def apply(tx: Transaction) -> None:
        locked = await tx.fetch(_STRAGGLERS, after=after) if await tx.fetch(_LOCK, sums=spend.name) else []
        for row in _spend_rows(settled := [row for row in locked if not row["unsettled"]]):
            tx.insert(_ADD_SPEND, row)
        for found in settled:
            tx.update(_DROP_STRAGGLER, {f"key_{key.name}": found[key.name] for key in stragglers.primary_key})

    page = await store.fetch(_STRAGGLERS, after=(after := _looked_up_to.get(store, "")))
    full = len(page) == _STRAGGLERS_AT_ONCE
    _looked_up_to[store] = max(row["run_id"] for row in page) if full else ""
    if folds := not all(row["unsettled"] for row in page):
        await store.write(apply)
    return folds and full
