"""How a process learns whether a commit went through, when its connection broke before the answer."""

from sqlalchemy import BigInteger, Double

from covey.store.tables.base import KEY, Row, column


class WriterRow(Row, table=True):
    """Each transaction on PostgreSQL begins by noting its number in its process's row."""

    __tablename__ = "writers"

    id: str = column(KEY, key=True)
    commits: int = column(BigInteger)
    at: float = column(Double)
