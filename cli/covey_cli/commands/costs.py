"""`covey costs`."""

from typing import Annotated

import typer

from covey_cli.output import Json, money, print_json, print_table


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
    from covey_cli.connection import connect

    with connect() as client:
        rows = client.costs(since=since, until=until, group_by=group_by)
    if json:
        return print_json(Page(data=rows))
    if not rows:
        return print("Nothing was spent.")
    return print_table(
        [*(name.upper() for name in rows[0].group), "COST", "CALLS", "INPUT", "OUTPUT", "CACHE READ", "CACHE WRITE"],
        [[*r.group.values(), money(r.cost_usd, r.cost_complete), *dict(r.usage).values()] for r in rows],
    )
