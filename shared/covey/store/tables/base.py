"""What the tables are declared with."""

from typing import Any

from sqlalchemy import Index, Text, text
from sqlalchemy.orm import registry
from sqlmodel import Field, SQLModel

# Byte order, so that ids sort by time and a path's descendants are one range of an index.
KEY = Text().with_variant(Text(collation="C"), "postgresql")


def column(sql_type: Any, *, key: bool = False) -> Any:
    return Field(sa_type=sql_type, primary_key=key)


def partial(name: str, *columns: Any, where: str, unique: bool = False, only_by: str | None = None) -> Index:
    """With `only_by`, PostgreSQL uses it only for a query that names this column.

    It would otherwise read the whole index for any query with the same condition, if it was short at the last ANALYZE.
    """
    strict = f"({where}) AND {only_by} IS NOT NULL" if only_by else where
    return Index(name, *columns, unique=unique, postgresql_where=text(strict), sqlite_where=text(where))


class Row(SQLModel, registry=registry()):
    """Has its own metadata, apart from any SQLModel tables that users' tools declare."""
