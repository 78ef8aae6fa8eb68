"""`covey costs`."""

from typing import TYPE_CHECKING, Annotated

import typer

from covey_cli.connection import connect
from covey_cli.options import Json
from covey_cli.output import money, print_json, print_table

if TYPE_CHECKING:
    from covey.types import Cost


def costs(
    since: Annotated[str | None, typer.Option("--from", help="A date or a time, in UTC.")] = None,
    until: Annotated[str | None, typer.Option("--to", help="A date or a time, left out itself.")] = None,
    group_by: Annotated[
        str, typer.Option(help="Any of tenant, user, agent, model, batch, schedule and day, with commas.")
    ] = "model",
    json: Json = False,
) -> None:
    """Show what was spent."""
    from covey.types import Page

    with connect() as client:
        rows = client.costs(since=since, until=until, group_by=group_by)
    if json:
        return print_json(Page(data=rows))
    if not rows:
        return print("Nothing was spent.")
    usage = ["CALLS", "INPUT", "OUTPUT", "CACHE READ", "CACHE WRITE"]
    saved = any(row.saved_by_batching_usd or row.saved_by_caching_usd for row in rows)
    savings = ["LIST PRICE", "SAVED BY BATCHING", "SAVED BY CACHING"] * saved
    return print_table(
        [*(name.upper() for name in rows[0].group), "COST", *savings, *usage],
        [
            [*r.group.values(), money(r.cost_usd, r.cost_complete), *_savings(r) * saved, *dict(r.usage).values()]
            for r in rows
        ],
    )


def _savings(row: "Cost") -> list[str]:
    saved = (row.saved_by_batching_usd, row.saved_by_caching_usd)
    return [money(row.list_usd, row.cost_complete), *("-" * (usd < 0) + money(abs(usd), True) for usd in saved)]
