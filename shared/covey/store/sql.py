"""SQLAlchemy statements, compiled once per dialect and then run on the bare driver."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Double, Table, and_, bindparam, func, literal_column, select, update
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.dialects.postgresql.asyncpg import PGDialect_asyncpg
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

Params = Mapping[str, Any]

_DIALECTS = {"postgresql": PGDialect_asyncpg(paramstyle="numeric_dollar"), "sqlite": sqlite.dialect()}


class Query:
    """A statement, or a function from a dialect's `insert` to one, since upserts have no common form."""

    def __init__(self, statement: Any, *, by_key: bool = False) -> None:
        self._statement = statement
        self.by_key = by_key
        """A quick read that one plan serves, whatever its values."""
        self._compiled: dict[str, tuple[str, Callable[[Params], Sequence[Any]]]] = {}

    def compiled(self, dialect: str) -> tuple[str, Callable[[Params], Sequence[Any]]]:
        """The SQL, and a function that puts named parameters in its order."""
        if dialect not in self._compiled:
            self._compiled[dialect] = self._compile(dialect)
        return self._compiled[dialect]

    def mentions(self, table: Table) -> bool:
        return table.name in self.compiled("sqlite")[0]

    def _compile(self, dialect: str) -> tuple[str, Callable[[Params], Sequence[Any]]]:
        statement = self._statement
        if callable(statement):
            statement = statement(sqlite.insert if dialect == "sqlite" else postgresql.insert)
        compiled = statement.compile(dialect=_DIALECTS[dialect])
        names = compiled.positiontup
        fixed = {name: bind.value for bind, name in compiled.bind_names.items() if not bind.required}

        def arrange(params: Params) -> Sequence[Any]:
            merged = {**fixed, **params} if fixed else params
            values = [merged[name] for name in names]
            if dialect == "sqlite":
                return [json.dumps(value) if isinstance(value, list) else value for value in values]
            return values

        return compiled.string, arrange


def insert_into(table: Table) -> Query:
    return Query(table.insert().inline())


def update_by_key(table: Table, columns: Iterable[str]) -> Query:
    """Sets each column from the parameter of its name, on the row whose key is in `key_<column>`."""
    key = [column == bindparam(f"key_{column.name}") for column in table.primary_key]
    return Query(update(table).where(*key).values({name: bindparam(name) for name in columns}))


def word(value: str) -> ColumnElement[Any]:
    """A constant of ours in the SQL text. A partial index is not used when its value comes as a parameter."""
    return literal_column(f"'{value}'")


def below(column: ColumnElement[Any], path: ColumnElement[Any]) -> ColumnElement[bool]:
    """The paths under `path`. "0" is the character after "/"."""
    return and_(column > path.concat(word("/")), column < path.concat(word("0")))


def among(column: ColumnElement[Any], name: str) -> ColumnElement[bool]:
    """`column IN` a list of strings, as one parameter, so that one prepared statement serves every length."""
    return _Among(column, bindparam(name, type_=postgresql.ARRAY(column.type))).as_comparison(1, 2)


class _Among(FunctionElement[Any]):
    inherit_cache = True


@compiles(_Among, "postgresql")
def _among_postgresql(element: _Among, compiler: Any, **kw: Any) -> str:
    column, values = element.clauses
    listed = compiler.process(values, **kw)
    if getattr(column, "primary_key", False) and column.name == "id":
        # PostgreSQL plans a statement anew whenever it sees that the list is short, which costs more than the lookup.
        listed = f"ARRAY(SELECT unnest({listed}))"
    return f"{compiler.process(column, **kw)} = ANY({listed})"


@compiles(_Among, "sqlite")
def _among_sqlite(element: _Among, compiler: Any, **kw: Any) -> str:
    column, values = element.clauses
    return str(compiler.process(column.in_(select(func.json_each(values).table_valued("value"))), **kw))


class DatabaseTime(FunctionElement[float]):
    """The database's own clock, in seconds since the epoch."""

    inherit_cache = True
    type = Double()


@compiles(DatabaseTime, "postgresql")
def _time_postgresql(*_: Any, **__: Any) -> str:
    return "date_part('epoch', statement_timestamp())"


@compiles(DatabaseTime, "sqlite")
def _time_sqlite(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400.0)"
