"""The options with which runs, batches and schedules are all started."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from covey.errors import ConfigError
from covey_cli.files import read_json
from covey_cli.options import Agent, Goal, MaxTurns, ModelName, Schema, Timeout, User

if TYPE_CHECKING:
    from covey import Client
    from covey.client.runs import Settings

_ECONOMY = typer.Option("--economy/--no-economy", help="Use the provider's batch API: half the price, hours a turn.")
_FINISH_BY = typer.Option(help="With --economy: when to be done. 8h, or for a run or a batch an RFC 3339 time.")
_ACCOUNT = typer.Option(metavar="SERVER=NAME", help="Which of the user's accounts to use. May be repeated.")
_FILE = typer.Option("--file", metavar="PATH", help="A PDF or an image to attach. May be repeated.")


class RunSettings:
    def __init__(
        self,
        agent: Agent = None,
        model: ModelName = None,
        user: User = None,
        account: Annotated[list[str] | None, _ACCOUNT] = None,
        goal: Goal = None,
        timeout: Timeout = None,
        max_turns: MaxTurns = None,
        priority: Annotated[str | None, typer.Option(help="high, normal or low.")] = None,
        queue: Annotated[str | None, typer.Option(help="The queue to run on.")] = None,
        economy: Annotated[bool | None, _ECONOMY] = None,
        finish_by: Annotated[str | None, _FINISH_BY] = None,
        output_schema: Schema = None,
        metadata: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="May be repeated.")] = None,
        files: Annotated[list[Path] | None, _FILE] = None,
    ) -> None:
        self._files = files or []
        self._fields: Settings = {
            "agent": agent,
            "model": model,
            "user": user,
            "accounts": _pairs(account, "--account takes SERVER=NAME."),
            "goal": goal,
            "timeout": timeout,
            "max_turns": max_turns,
            "priority": priority,
            "queue": queue,
            "economy": economy,
            "finish_by": finish_by,
            "output_schema": read_json(output_schema) if output_schema else None,
            "metadata": _pairs(metadata, "--metadata takes KEY=VALUE."),
        }

    def fields(self, client: "Client", budget: str | None) -> "Settings":
        """Uploads the attachments."""
        files = [client.upload(path, user=self._fields["user"]).id for path in self._files]
        return {**self._fields, "files": files, "budget_usd": budget}


def _pairs(pairs: list[str] | None, usage: str) -> dict[str, str]:
    if not all("=" in pair for pair in pairs or ()):
        raise ConfigError(usage)
    return dict(pair.split("=", 1) for pair in pairs or ())


def with_run_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Typer has no groups of options. This puts those of `RunSettings` in place of the first parameter."""
    shared = inspect.signature(RunSettings).parameters
    parameters = [*list(inspect.signature(command).parameters.values())[1:], *shared.values()]

    @wraps(command)
    def call(**given: Any) -> None:
        command(RunSettings(**{name: given.pop(name) for name in shared}), **given)

    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {each.name: each.annotation for each in parameters}
    return call
