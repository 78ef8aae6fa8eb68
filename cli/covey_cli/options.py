"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

from covey.errors import ConfigError

Agent = Annotated[str | None, typer.Option(help="An agent in covey.toml.")]
ModelName = Annotated[str | None, typer.Option(help="An alias, or provider:model.")]
Timeout = Annotated[str | None, typer.Option(help="Seconds, or text such as 10m.")]
MaxTurns = Annotated[int | None, typer.Option(help="The most model replies.")]
PriorityName = Annotated[str | None, typer.Option(help="high, normal or low.")]
Queue = Annotated[str | None, typer.Option(help="The queue to run on.")]
Schema = Annotated[Path | None, typer.Option(help="A JSON Schema file for the answer.")]
Metadata = Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="May be repeated.")]
Detach = Annotated[bool, typer.Option("--detach", help="Print the id, and do not wait.")]
Files = Annotated[list[Path] | None, typer.Option("--file", help="A PDF or an image to attach. May be repeated.")]
Goal = Annotated[str | None, typer.Option(help="A model judges each answer, and the run goes on until this is met.")]
Economy = Annotated[
    bool | None,
    typer.Option("--economy/--no-economy", help="Use the provider's batch API: half the price, hours a turn."),
]
FinishBy = Annotated[
    str | None, typer.Option(help="With --economy: go live in time for this. 8h, or an RFC 3339 time.")
]
Cursor = Annotated[str | None, typer.Option(help="Where the last page ended.")]


def pairs_of(metadata: list[str] | None) -> dict[str, str]:
    if not all("=" in pair for pair in metadata or ()):
        raise ConfigError("--metadata takes KEY=VALUE.")
    return dict(pair.split("=", 1) for pair in metadata or ())
