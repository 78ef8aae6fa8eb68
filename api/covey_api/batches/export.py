"""A batch's results as JSON lines, or as a table."""

from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Any, Literal

from covey.money import format_usd, from_nanos
from covey.store.batches.plans import Plan
from covey.store.batches.results import Outcome
from covey.templates import column_key
from covey.text import dump
from covey_api.tables import Cell, write_table

Pages = AsyncIterator[list[Outcome]]


async def as_lines(plan: Plan, pages: Pages) -> AsyncIterator[bytes]:
    async for page in pages:
        yield "".join(dump(result) + "\n" for result in as_results(plan, page)).encode()


def as_results(plan: Plan, outcomes: list[Outcome]) -> Iterator[dict[str, Any]]:
    """Each has the fields of a `BatchResult`."""
    columns = _distinct(plan.columns, "input")
    for position, row_id, cells, run_id, status, output, error, cost, complete, previous in outcomes:
        head = {"index": position, "id": row_id, "run_id": run_id, "status": status, "output": output, "error": error}
        money = {"cost_usd": format_usd(from_nanos(cost)), "cost_complete": complete}
        yield {**head, **money, "previous_output": previous, "row": dict(zip(columns, cells, strict=True))}


def as_table(format: Literal["csv", "xlsx"], plan: Plan, pages: Pages) -> AsyncIterator[bytes]:
    fields = sorted(plan.output_fields, key=lambda field: field is None)
    own = _distinct(["status", "error", "cost_usd"], "run", plan.columns)
    outputs = _distinct(["output" if field is None else field for field in fields], "output", [*plan.columns, *own])
    rows = ([_row(fields, outcome) for outcome in page] async for page in pages)
    return write_table(format, [*plan.columns, *outputs, *own], rows)


def _row(fields: list[str | None], outcome: Outcome) -> list[Cell]:
    named, rest = {}, outcome.output
    if isinstance(rest, dict) and fields != [None]:
        named, rest = rest, {key: value for key, value in rest.items() if key not in fields} or None
    error = outcome.error and f"{outcome.error['code']}: {outcome.error['message']}"
    usd = from_nanos(outcome.cost)
    cost = usd if outcome.cost_complete else f"at least {usd:f}" if usd else "unknown"
    values = [rest if field is None else named.get(field) for field in fields]
    return [*outcome.cells, *map(_cell, values), outcome.status.value, error or None, cost]


def _cell(value: Any) -> Cell:
    return dump(value) if isinstance(value, dict | list) else value


def _distinct(names: Iterable[str], prefix: str, taken: Iterable[str] = ()) -> list[str]:
    """A name that is taken gets the prefix."""
    seen, result = set(map(column_key, taken)), []
    for name in names:
        while column_key(name) in seen:
            name = f"{prefix}_{name}"
        seen.add(column_key(name))
        result.append(name)
    return result
