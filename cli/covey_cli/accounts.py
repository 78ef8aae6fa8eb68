"""The option that binds runs to accounts."""

from typing import Annotated

import typer

from covey.errors import ConfigError

Accounts = Annotated[
    list[str] | None,
    typer.Option("--account", metavar="SERVER=NAME", help="Which of the user's accounts to use. May be repeated."),
]


def accounts_of(pairs: list[str] | None) -> dict[str, str] | None:
    if not all("=" in pair for pair in pairs or ()):
        raise ConfigError("--account takes SERVER=NAME.")
    return dict(pair.split("=", 1) for pair in pairs) if pairs else None
