"""`covey webhooks`."""

from typing import TYPE_CHECKING, Annotated

import typer

from covey_cli.connection import connect
from covey_cli.options import Cursor, Json
from covey_cli.output import print_json, print_page

if TYPE_CHECKING:
    from covey.types.webhooks import Delivery

app = typer.Typer(help="The log of webhook deliveries.", no_args_is_help=True)


@app.command()
def deliveries(
    webhook: str | None = None,
    type: Annotated[str | None, typer.Option(help="Such as run.failed.")] = None,
    status: Annotated[str | None, typer.Option(help="pending, delivered or failed.")] = None,
    limit: int = 20,
    cursor: Cursor = None,
    json: Json = False,
) -> None:
    """List deliveries, newest first."""

    def row(each: "Delivery") -> list[object]:
        error = each.attempts[-1].error if each.attempts else None
        return [each.id, each.webhook, each.type, f"{each.created_at:%F %T}", each.status, len(each.attempts), error]

    with connect() as client:
        page = client.deliveries(webhook=webhook, type=type, status=status, limit=limit, cursor=cursor)
    print_page(page, json, ["ID", "WEBHOOK", "EVENT", "RAISED (UTC)", "STATUS", "TRIES", "LAST ERROR"], row)


@app.command()
def redeliver(delivery_id: Annotated[str, typer.Argument(metavar="ID")], json: Json = False) -> None:
    """Send an event again."""
    with connect(work=True) as client:
        delivery = client.redeliver(delivery_id)
    return print_json(delivery) if json else print(f"{delivery.id} is on its way to {delivery.webhook}.")
