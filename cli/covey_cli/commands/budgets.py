"""`covey budgets`."""

from typing import Annotated, Any

import typer

from covey_cli.connection import connect
from covey_cli.options import Cursor, Json, delegates
from covey_cli.output import print_json, print_page

app = typer.Typer(help="List and raise budgets.")


@app.callback(invoke_without_command=True)
def list_budgets(context: typer.Context, limit: int = 100, cursor: Cursor = None, json: Json = False) -> None:
    if delegates(context, cursor, json):
        return None
    with connect() as client:
        page = client.budgets(limit=limit, cursor=cursor)
    header = ["ID", "NAME", "USER", "USED", "CAP", "ENDS (UTC)"]
    return print_page(
        page,
        json,
        header,
        lambda b: (b.id, b.name, b.user, f"${b.used_usd:f}", f"${b.budget_usd:f}", f"{b.ends_at:%F}"),
    )


@app.command("set")
def set_budget(
    target: Annotated[str, typer.Argument(metavar="ID", help="The id of a budget, a batch, or a run with a budget.")],
    usd: Annotated[str, typer.Argument(metavar="USD", help="The new cap, not the amount to add.")],
    json: Json = False,
) -> None:
    """Set a cap. Runs that waited for it continue."""
    with connect() as client:
        setters: dict[str, Any] = {"run": client.set_run_budget, "batch": client.set_batch_budget}
        changed = setters.get(target.partition("_")[0], client.set_budget)(target, usd)
    return print_json(changed) if json else print(f"The cap of {changed.id} is ${changed.budget_usd:f}.")
