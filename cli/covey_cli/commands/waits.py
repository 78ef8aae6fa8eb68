"""`covey waits`."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from covey.errors import ApiError, ConfigError
from covey_cli.connection import connect, has_lasting_server
from covey_cli.files import read_text
from covey_cli.options import Cursor, Json, User, delegates
from covey_cli.output import brief, note, print_json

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
def list_waits(user: User = None, limit: int = 100, cursor: Cursor = None, json: Json = False) -> None:
    """List open waits, oldest first, with their links."""
    from covey_cli.render import particulars, subject

    with connect() as client:
        page = client.waits(user=user, limit=limit, cursor=cursor)
    if json:
        return print_json(page)
    for wait in page.data:
        who = f" for {brief(wait.user, 60)}" if wait.user else ""
        print(f"{wait.id}  {wait.run_id}  {subject(wait)}{who}, until {wait.expires_at:%F %H:%M} UTC")
        for line in particulars(wait):
            print(f"  {line}")
        if wait.url and wait.kind == "connection":  # A link to a server that ends with this command leads nowhere.
            print(f"  {wait.url}" if has_lasting_server() else f"  For a link: covey runs show {wait.run_id} --follow")
    if page.next_cursor:
        note(f"For more: covey waits list --cursor {page.next_cursor}")
    return None if page.data else print("Nothing is waiting.")


@app.command()
def approve(wait_id: WaitId, json: Json = False) -> None:
    """Let one tool call be made."""
    _answer(lambda client: client.approve(wait_id), "calls", json)


@app.command(context_settings={"ignore_unknown_options": True})  # So that -5 is a value.
def answer(
    wait_id: WaitId,
    value: Annotated[
        str | None, typer.Argument(help="JSON, or else text; - reads it from standard input. Leave it out for a link.")
    ] = None,
    text: Annotated[bool, typer.Option("--text", help="Send VALUE as text, even if it reads as JSON.")] = False,
    json: Json = False,
) -> None:
    """Give a run the input that it asked for."""
    from covey.text import load

    if value and value.startswith("--") and not text:
        raise ConfigError(f"There is no option {value}. To send it as the answer, add --text.")
    given = read_text(None).removesuffix("\n") if value == "-" else value
    try:
        parsed = given if given is None or text else load(given)
    except ValueError:
        parsed = given

    def give(client: "Client") -> "Wait":
        try:
            return client.answer(wait_id, parsed)
        except ApiError as refusal:
            if refusal.status == 422 and not isinstance(parsed, str | dict | list) and given is not None:
                with suppress(ApiError):  # Such as 2027, where the schema wants a string.
                    return client.answer(wait_id, given)
            raise

    _answer(give, "has", json)


@app.command()
def deny(wait_id: WaitId, reason: Reason = None, json: Json = False) -> None:
    """Refuse one tool call, or a request for input."""
    _answer(lambda client: client.deny(wait_id, reason), "goes on without", json)


@app.command()
def skip(wait_id: WaitId, reason: Reason = None, json: Json = False) -> None:
    """Let a run go on without the server that it waits for."""
    _answer(lambda client: client.skip(wait_id, reason), "goes on without", json)


def _answer(give: Callable[["Client"], "Wait"], effect: str, json: bool) -> None:
    with connect() as client:
        wait = give(client)
    if not has_lasting_server():
        note(f"Unless a command is following the run, continue it with: covey runs show {wait.run_id} --follow")
    what = "its answer" if wait.kind == "input" else wait.server or wait.tool
    return print_json(wait) if json else print(f"{wait.run_id} {effect} {what}.")
