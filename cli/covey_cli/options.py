"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

from covey.errors import ConfigError

Agent = Annotated[str | None, typer.Option(help="An agent in covey.toml.")]
ModelName = Annotated[str | None, typer.Option(help="An alias, or provider:model.")]
Timeout = Annotated[str | None, typer.Option(help="Seconds, or text such as 10m.")]
MaxTurns = Annotated[int | None, typer.Option(help="The most model replies.")]
Schema = Annotated[Path | None, typer.Option(help="A JSON Schema file for the answer.")]
Detach = Annotated[bool, typer.Option("--detach", help="Print the id, and do not wait.")]
Goal = Annotated[str | None, typer.Option(help="A model judges each answer, and the run goes on until this is met.")]
Cursor = Annotated[str | None, typer.Option(help="Where the last page ended.")]
OnBusy = Annotated[str | None, typer.Option(help="enqueue, reject or interrupt.")]
Json = Annotated[bool, typer.Option("--json", help="Print only the API's object.")]
User = Annotated[str | None, typer.Option(help="The user to act for.")]


def delegates(context: typer.Context, *own_options: object) -> bool:
    """Whether a group was given a subcommand, which would not see the group's own options."""
    if context.invoked_subcommand and any(own_options):
        raise ConfigError(f"Put the options after `{context.invoked_subcommand}`.")
    return context.invoked_subcommand is not None
