"""A database with finished, parked and scheduled work, as rows that either kind of database can take."""

import base64
import json
import time
from pathlib import Path

from alembic import command
from sqlalchemy import LargeBinary, MetaData, select

from covey.store import schema

FOLDER = Path(__file__).parent
CONFIG = (FOLDER / "covey.toml").read_text()
MAKE = ".venv/bin/python -m tests.operations.stored"
VAULT_KEY = base64.urlsafe_b64encode(b"a key for the tests' stored data").decode().rstrip("=")
SECRET = ("stored", "a secret from an earlier release")


def _tables(connection):
    (metadata := MetaData()).reflect(connection)
    return {name: table for name, table in sorted(metadata.tables.items()) if name != schema.VERSION_TABLE}


def read_tables(connection):
    return {
        name: {"columns": sorted(table.c.keys()), "rows": [_encoded(row) for row in connection.execute(_all(table))]}
        for name, table in _tables(connection).items()
    }


def _all(table):
    return select(*(table.c[name] for name in sorted(table.c.keys())))


def _encoded(row):
    return [base64.b64encode(value).decode() if isinstance(value, bytes) else value for value in row]


async def load(path, location):
    """Fill an empty database, at the schema of the release that stored it. Returns the ids of what is in it."""
    stored = json.loads(path.read_text())
    age = time.time() - stored["made_at"]

    def fill(connection):
        command.upgrade(schema.alembic_config(connection), path.stem)
        tables = _tables(connection)
        then = {f"{name}.{column}" for name, table in stored["tables"].items() for column in table["columns"]}
        moved = sorted(then ^ {str(column) for table in tables.values() for column in table.c})
        assert not moved, (
            f"Schema {path.stem} has moved since {path.name} was made: {', '.join(moved)}. If it is not released yet, "
            f"run `{MAKE}`. If it is, leave it as it was, and add a migration."
        )
        for name, table in tables.items():
            binary = [column.name for column in table.c if isinstance(column.type, LargeBinary)]
            for values in stored["tables"][name]["rows"]:
                row = dict(zip(stored["tables"][name]["columns"], values, strict=True))
                row |= {column: base64.b64decode(row[column]) for column in binary if row[column] is not None}
                if name == "waits" and row["detail"] is not None:
                    row["due_at"] += age  # Or every wait on a person would have expired by now.
                connection.execute(table.insert(), row)

    await schema.with_connection(location, fill)
    return stored["ids"]
