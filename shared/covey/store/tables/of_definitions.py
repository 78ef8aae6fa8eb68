"""The definitions that runs pin: what comes from `covey.toml`, and what requests add to it."""

from sqlalchemy import Index, Text

from covey.store.tables.base import KEY, Row, column


class DefinitionRow(Row, table=True):
    __tablename__ = "definitions"

    digest: str = column(KEY, key=True)
    body: str = column(Text)


class PrivateDefinitionRow(Row, table=True):
    """Some fields of a definition, or a batch's plan. Every job has its own copy, so deleting one needs no lock."""

    __tablename__ = "private_definitions"
    __table_args__ = (Index("private_definitions_by_job", "job_id"),)

    digest: str = column(KEY, key=True)
    job_id: str = column(KEY, key=True)
    # The shared definition that has the other fields. None for a plan.
    base: str | None = column(KEY)
    body: str = column(Text)
