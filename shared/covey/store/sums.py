"""Where a sum over the ledger is found: in the rollups up to their mark, among the stragglers, and past the mark.

One statement reads all three, so it is exact however far behind the mark is.
"""

from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Double,
    Subquery,
    Table,
    and_,
    bindparam,
    case,
    func,
    literal_column,
    select,
    union_all,
)
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

from covey.store.sql import among, word
from covey.store.tables import ledger, of_rollups, table_of

marks, spend = table_of(of_rollups.MarkRow), table_of(of_rollups.SpendRow)
stragglers, endings = table_of(of_rollups.StragglerRow), table_of(of_rollups.EndingRow)

MINUTE, HOUR, DAY = 60, 3600, 86400
ZERO = literal_column("0", BigInteger)
COUNTED = func.coalesce(ledger.c.cost, ledger.c.bound)
"""What a ledger row takes of a budget."""


class Cut(NamedTuple):
    name: str
    step: int
    keeps: tuple[str, ...]


NAMES = ("user_id", "agent", "model", "batch_id", "schedule_id")
CUTS = (
    Cut("agents", DAY, ("agent", "model")),
    Cut("users", DAY, ("user_id",)),
    Cut("jobs", DAY, ("batch_id", "schedule_id")),
    Cut("all", DAY, NAMES),
    Cut("hours", HOUR, ()),
    Cut("minutes", MINUTE, ()),
)
"""A report reads the first that can answer it."""


class _Whole(FunctionElement[int]):
    """A number that is not negative, rounded down."""

    inherit_cache = True
    type = BigInteger()


@compiles(_Whole, "postgresql")
def _whole_postgresql(element: _Whole, compiler: Any, **kw: Any) -> str:
    return f"CAST(floor({compiler.process(element.clauses, **kw)}) AS BIGINT)"


@compiles(_Whole, "sqlite")
def _whole_sqlite(element: _Whole, compiler: Any, **kw: Any) -> str:
    return f"CAST({compiler.process(element.clauses, **kw)} AS INTEGER)"


def start_of(moment: ColumnElement[Any], step: int) -> ColumnElement[int]:
    seconds = literal_column(str(step), BigInteger)
    return _Whole(moment) // seconds * seconds


def later_of(one: ColumnElement[float], other: ColumnElement[float]) -> ColumnElement[float]:
    """As one bound, since SQLite seeks by only one."""
    return case((one > other, one), else_=other)


def mark_of(sums: Table) -> ColumnElement[float]:
    stored = select(marks.c.until).where(marks.c.name == word(sums.name)).scalar_subquery()
    return func.coalesce(stored, literal_column("0.0", Double))


def of_stragglers(*columns: Any, some: Any = stragglers) -> Any:
    """Selects from their ledger rows. The join is written so that SQLite cannot begin it by reading the ledger."""
    same = (ledger.c[name] == some.c[name] + ZERO for name in ("epoch", "number"))
    return select(*columns).join_from(some, ledger, and_(ledger.c.run_id == some.c.run_id.concat(word("")), *same))


def counted(*, rolled_up: bool = True) -> Subquery:
    """Amounts by user, which add up to what a tenant has taken of its budgets in a period. See `period_params`."""
    tenant, since = bindparam("tenant", type_=ledger.c.tenant.type), bindparam("starts_at", type_=Double)
    columns = (func.coalesce(ledger.c.user_id, word("")).label("user_id"), COUNTED.label("counted"))
    own = select(*columns).where(ledger.c.tenant == tenant)
    if not rolled_up:
        return own.where(ledger.c.at >= since).subquery()
    return union_all(
        own.where(ledger.c.at >= later_of(since, mark_of(spend))),
        of_stragglers(*columns).where(stragglers.c.tenant == tenant, ledger.c.at >= since),
        select(*spend.c["user_id", "counted"]).where(
            spend.c.tenant == tenant, spend.c.cut == word("users"), among(spend.c.start, "days")
        ),
    ).subquery()


def period_params(tenant: str, starts_at: float, now: float) -> dict[str, Any]:
    """With the days listed, one user's sums are found without reading the others'."""
    return {"tenant": tenant, "starts_at": starts_at, "days": list(range(int(starts_at), int(now) + DAY, DAY))}
