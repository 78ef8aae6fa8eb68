"""The geometry of bar charts and timelines, in hundredths of their boxes. Templates draw them as SVG."""

import math
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, NamedTuple

from covey.types import Run
from covey.types.insights import Node
from covey_api.pages.dashboard.wording import duration


class Column(NamedTuple):
    label: str
    tip: str
    amounts: Mapping[str, int | Decimal]
    """By CSS class, from the bottom up."""


class Chart:
    def __init__(self, columns: Sequence[Column], unit: Callable[[Any], str]) -> None:
        self.columns = columns
        most = Decimal(max((sum(column.amounts.values()) for column in columns), default=0))
        self.empty = most <= 0
        power = Decimal(10) ** most.adjusted()
        # Half of it is a round number too.
        self._top = next(factor * power for factor in (2, 4, 6, 8, 10) if factor * power >= most)
        self._top = power if most == power > 1 else self._top
        self.levels = [unit(self._top), unit(self._top / 2), unit(Decimal(0))]
        self.ticks = [columns[index].label for index in dict.fromkeys((0, len(columns) // 2, len(columns) - 1))]

    def bars(self, column: Column) -> list[tuple[str, float, float]]:
        """The class, top and height of each part. What is not nothing stays visible."""
        parts, top = [], 100.0
        for kind, amount in column.amounts.items():
            if amount > 0:
                top -= (height := max(1, float(100 * amount / self._top)))
                parts.append((kind, round(top, 2), round(height, 2)))
        return parts


class Timeline:
    """From the start of a run to its end, or to now."""

    def __init__(self, run: Run, nodes: Sequence[Node]) -> None:
        self._now = datetime.now(UTC)
        self._start = min([run.started_at or run.created_at, *(node.created_at for node in nodes)])
        self._seconds = max(0.001, ((run.finished_at or self._now) - self._start).total_seconds())
        self.ticks = ["0", duration(self._seconds / 2), duration(self._seconds)]

    def span(self, start: datetime, end: datetime | None) -> tuple[float, float]:
        """Its left edge and width."""
        left, right = (
            min(100, max(0, 100 * (moment - self._start).total_seconds() / self._seconds))
            for moment in (start, end or self._now)
        )
        return math.floor(min(left, 99.4) * 100) / 100, round(max(0.6, right - left), 2)
