"""`covey keys`."""

from typing import TYPE_CHECKING, Annotated

import typer

from covey_cli.connection import connect
from covey_cli.options import Cursor, Json
from covey_cli.output import note, print_json, print_page

if TYPE_CHECKING:
    from covey.types.tenants import Key

app = typer.Typer(help="Tenants' API keys.", no_args_is_help=True)


@app.command()
def create(
    tenant: Annotated[str, typer.Argument(help="A tenant begins with its first key.")],
    read_only: Annotated[bool, typer.Option("--read-only", help="It can change and start nothing.")] = False,
    name: Annotated[str | None, typer.Option(help="What it is for.")] = None,
    json: Json = False,
) -> None:
    """Make a key, and print it. It cannot be shown again."""
    with connect() as client:
        key = client.create_key(tenant, scope="read" if read_only else "full", name=name)
    if json:
        return print_json(key)
    note(f"{key.id} is a {key.scope}-scope key of {key.tenant}. Store it now: it cannot be shown again.")
    return print(key.key)


@app.command("list")
def list_(tenant: str | None = None, limit: int = 100, cursor: Cursor = None, json: Json = False) -> None:
    """List keys, newest first."""

    def row(key: "Key") -> list[object]:
        times = [at and f"{at:%F %R}" for at in (key.created_at, key.last_used_at, key.revoked_at)]
        return [key.id, key.tenant, key.scope, key.name, f"…{key.hint}", *times]

    with connect() as client:
        page = client.keys(tenant=tenant, limit=limit, cursor=cursor)
    print_page(page, json, ["ID", "TENANT", "SCOPE", "NAME", "KEY", "CREATED (UTC)", "LAST USED", "REVOKED"], row)


@app.command()
def revoke(key_id: Annotated[str, typer.Argument(metavar="ID")], json: Json = False) -> None:
    """Stop a key from working, at once. Work that it started goes on."""
    with connect() as client:
        key = client.revoke_key(key_id)
    return print_json(key) if json else print(f"{key.id} of {key.tenant} is revoked.")


@app.command()
def whoami(json: Json = False) -> None:
    """Show the tenant and the scope of the key in use."""
    with connect() as client:
        me = client.me()
    return print_json(me) if json else print(f"{me.key_id or 'The operator'}: tenant {me.tenant}, {me.scope} scope")
