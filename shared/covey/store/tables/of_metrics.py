"""The fleet's running totals."""

from sqlalchemy import Double

from covey.store.tables.base import KEY, Row, column


class CounterRow(Row, table=True):
    __tablename__ = "counters"

    # A JSON list of a metric's name and its label values.
    series: str = column(KEY, key=True)
    total: float = column(Double)
