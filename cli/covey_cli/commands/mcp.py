"""`covey mcp`."""

import shlex
import time
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from covey.errors import ConfigError, CoveyError
from covey_cli.connection import connect
from covey_cli.options import Json, User
from covey_cli.output import FAILED, brief, note, plain, print_json, print_table

if TYPE_CHECKING:
    from covey.types.connections import Connection, Server

app = typer.Typer(help="Connect and inspect MCP servers.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="SERVER")]


@app.command()
def login(
    server: Name,
    user: User = None,
    account: Annotated[str, typer.Option(help="A name of your choice, for one of several accounts.")] = "default",
    switch_account: Annotated[
        bool, typer.Option("--switch-account", help="Have the provider offer other accounts.")
    ] = False,
    json: Json = False,
) -> None:
    """Print a link on which to connect a server, and wait until that is done."""
    with connect() as client:
        link = client.connect(server, user=user, account=account, switch_account=switch_account)
        before = client.connection(link.id).connected_at
        note(f"To connect {server}, open:\n  {link.url}")
        while (connection := client.connection(link.id)).connected_at in (before, None):
            if datetime.now(UTC) > link.expires_at:
                raise CoveyError("The link has expired.")
            time.sleep(0.25)
    return print_json(connection) if json else print(f"{server}: {_standing(connection)}")


@app.command()
def logout(
    server: Name,
    user: User = None,
    account: Annotated[str | None, typer.Option(help="Which one, if there are several.")] = None,
    json: Json = False,
) -> None:
    """Forget a server's tokens, and revoke them where the provider allows it."""
    with connect() as client:
        accounts = client.connections(user=user or "", server=server, limit=1000).data
        if not (found := [each for each in accounts if account in (None, each.account)]):
            whose = (f" for {user}" if user else "") + (f" with the account {account}" if account else "")
            raise CoveyError(f"{server} is not connected{whose}.")
        if len(found) > 1:
            raise ConfigError(f"Name one with --account: {', '.join(sorted(each.account for each in found))}.")
        connection = client.disconnect(found[0].id)
    outcome = "The provider revoked its tokens." if connection.revoked else "The provider did not confirm a revocation."
    return print_json(connection) if json else print(f"{server} is disconnected. {outcome}")


@app.command()
def status(
    server: Annotated[str | None, typer.Argument(metavar="[SERVER]")] = None, user: User = None, json: Json = False
) -> None:
    """Check one server or all, and show whose account each uses."""
    from concurrent.futures import ThreadPoolExecutor

    from covey.types import Page

    with connect(work=True) as client, ThreadPoolExecutor(16) as pool:
        names = [server] if server else [each.name for each in client.servers(user=user)]
        reports = list(pool.map(lambda name: client.check_server(name, user=user), names))
        connections = sorted(client.connections(user=user or "", limit=1000).data, key=lambda each: each.account)
    if json:
        print_json(reports[0] if server else Page(data=reports))
    else:
        for report in reports:
            standing = "".join(f"; {_standing(each)}" for each in connections if each.server == report.name)
            print(f"{report.name}: {_health(report)}{standing}")
        if not reports:
            print("There are no servers under [mcp].")
    if any(report.error for report in reports):
        raise typer.Exit(FAILED)


@app.command()
def tools(server: Name, user: User = None, json: Json = False) -> None:
    """List a server's tools, under the names that a model sees."""
    with connect(work=True) as client:
        report = client.check_server(server, user=user)
    if report.status != "ready":
        raise CoveyError(f"{server}: {_health(report)}")
    if json:
        return print_json(report)
    rows = [(tool.name, "yes" if tool.idempotent else "no", tool.description) for tool in report.tools]
    return print_table(["NAME", "SAFE TO REPEAT", "DESCRIPTION"], rows)


def _health(report: "Server") -> str:
    if report.error:
        return f"error: {plain(report.error)}"
    if report.status == "ready":
        return f"ready, with {len(report.tools)} tools"
    user = f" --user {shlex.quote(report.user)}" if report.user else ""
    return f"authorization required (covey mcp login {report.name}{user})"


def _standing(connection: "Connection") -> str:
    facts = {"as": connection.identity, "in": connection.workspace, "with scopes": " ".join(connection.scopes)}
    account = [] if connection.account == "default" else [f"account {connection.account}"]
    return " ".join(
        [*account, connection.status, *(f"{word} {brief(fact, 200)}" for word, fact in facts.items() if fact)]
    )
