"""`covey waits`."""

from typing import Annotated

import typer

from covey_cli.output import Json, User, brief, delegates, note, print_json

app = typer.Typer(help="List and answer what waits on a person.")


@app.callback(invoke_without_command=True)
def default(context: typer.Context, user: User = None, json: Json = False) -> None:
    if not delegates(context, user, json):
        list_waits(user=user, json=json)


@app.command("list")
def list_waits(user: User = None, limit: int = 100, cursor: str | None = None, json: Json = False) -> None:
    """List open waits, oldest first, with their links."""
    from covey_cli.connection import connect, has_lasting_server

    with connect() as client:
        page = client.waits(user=user, limit=limit, cursor=cursor)
    if json:
        return print_json(page)
    for wait in page.data:
        who = f" for {brief(wait.user, 60)}" if wait.user else ""
        what = f"connection to {wait.server}" if wait.server else f"${wait.needed_usd:f} of {wait.budget_id}"
        print(f"{wait.id}  {wait.run_id}  {what}{who}, until {wait.expires_at:%F %H:%M} UTC")
        if wait.url:  # A link to a server that has ended with this command would lead nowhere.
            print(f"  {wait.url}" if has_lasting_server() else f"  For a link: covey runs show {wait.run_id} --follow")
    if page.next_cursor:
        note(f"For more: covey waits list --cursor {page.next_cursor}")
    return None if page.data else print("Nothing is waiting.")


@app.command()
def skip(
    wait_id: Annotated[str, typer.Argument(metavar="WAIT_ID")],
    reason: Annotated[str | None, typer.Option(help="The model is told this.")] = None,
    json: Json = False,
) -> None:
    """Let a run go on without the server that it waits for."""
    from covey_cli.connection import connect, has_lasting_server

    with connect() as client:
        wait = client.skip(wait_id, reason)
    if not has_lasting_server():
        note(f"No server is running. To continue the run: covey runs show {wait.run_id} --follow")
    return print_json(wait) if json else print(f"{wait.run_id} goes on without {wait.server}.")
