"""`covey users`."""

from typing import Annotated

import typer

from covey_cli.connection import connect
from covey_cli.options import Json
from covey_cli.output import note, plain, print_json

app = typer.Typer(help="The users that runs act for.", no_args_is_help=True)


@app.command()
def delete(
    user: str, yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False, json: Json = False
) -> None:
    """Stop a user's work, and delete their runs, sessions, batches, schedules, files and connections."""
    with connect() as client:
        if not yes:
            typer.confirm(
                f"Delete all that {user!r} has in tenant {client.me().tenant}, for good?", abort=True, err=True
            )
        deleted = client.delete_user(user)
    for name in deleted.schedules_in_config:
        note(f"The schedule {name} still acts for this user. Remove it from covey.toml.")
    if deleted.arcade_error:
        note(f"Their grants at Arcade may be left: {plain(deleted.arcade_error)}. Repeat this, or revoke them there.")
    if json:
        return print_json(deleted)
    counts = deleted.model_dump(exclude={"user", "arcade_error", "schedules_in_config"})
    return print(f"Deleted of {plain(user)}: {', '.join(f'{kind} {count}' for kind, count in counts.items())}.")
