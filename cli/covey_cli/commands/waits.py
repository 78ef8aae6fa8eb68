"""`covey waits`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from covey_cli.output import Json, User, brief, delegates, note, print_json

if TYPE_CHECKING:
    from covey import Client
    from covey.types import Wait

app = typer.Typer(help="List and answer what waits on a person.")

WaitId = Annotated[str, typer.Argument(metavar="WAIT_ID")]
Reason = Annotated[str | None, typer.Option(help="The model is told this.")]


@app.callback(invoke_without_command=True)
def default(context: typer.Context, user: User = None, json: Json = False) -> None:
    if not delegates(context, user, json):
        list_waits(user=user, json=json)


@app.command("list")
def list_waits(user: User = None, limit: int = 100, cursor: str | None = None, json: Json = False) -> None:
    """List open waits, oldest first, with their links."""
    from covey_cli.connection import connect, has_lasting_server
    from covey_cli.render import exact_call

    with connect() as client:
        page = client.waits(user=user, limit=limit, cursor=cursor)
    if json:
        return print_json(page)
    for wait in page.data:
        who = f" for {brief(wait.user, 60)}" if wait.user else ""
        what = (
            f"connection to {wait.server}"
            if wait.server
            else "approval"
            if wait.tool
            else f"${wait.needed_usd:f} of {wait.budget_id}"
        )
        print(f"{wait.id}  {wait.run_id}  {what}{who}, until {wait.expires_at:%F %H:%M} UTC")
        if wait.tool:
            print(f"  {exact_call(wait)}")
        if wait.url:  # A link to a server that has ended with this command would lead nowhere.
            print(f"  {wait.url}" if has_lasting_server() else f"  For a link: covey runs show {wait.run_id} --follow")
    if page.next_cursor:
        note(f"For more: covey waits list --cursor {page.next_cursor}")
    return None if page.data else print("Nothing is waiting.")


@app.command()
def approve(wait_id: WaitId, json: Json = False) -> None:
    """Let one tool call be made."""
    _answer(lambda client: client.approve(wait_id), "calls", json)


@app.command()
def deny(wait_id: WaitId, reason: Reason = None, json: Json = False) -> None:
    """Refuse one tool call."""
    _answer(lambda client: client.deny(wait_id, reason), "goes on without", json)


@app.command()
def skip(wait_id: WaitId, reason: Reason = None, json: Json = False) -> None:
    """Let a run go on without the server that it waits for."""
    _answer(lambda client: client.skip(wait_id, reason), "goes on without", json)


def _answer(give: Callable[["Client"], "Wait"], effect: str, json: bool) -> None:
    from covey_cli.connection import connect, has_lasting_server

    with connect() as client:
        wait = give(client)
    if not has_lasting_server():
        note(f"Unless a command is following the run, continue it with: covey runs show {wait.run_id} --follow")
    return print_json(wait) if json else print(f"{wait.run_id} {effect} {wait.server or wait.tool}.")
