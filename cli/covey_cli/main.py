"""The entry point: the list of commands, and errors as one line and an exit status."""

import gc
import os
import sys
from contextlib import suppress
from typing import Annotated

import typer

from covey.errors import ApiError, ConfigError, CoveyError
from covey_cli.commands import (
    batches,
    budgets,
    costs,
    dashboard,
    health,
    keys,
    mcp,
    project,
    runs,
    schedules,
    servers,
    sessions,
    users,
    waits,
    webhooks,
)
from covey_cli.output import FAILED, MISUSED, plain

app = typer.Typer(
    help="Durable AI agent runs on Celery.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    runs.run,
    costs.costs,
    dashboard.dashboard,
    project.init,
    project.check,
    health.health,
    project.keygen,
    servers.reencrypt,
    servers.serve,
    servers.migrate,
    servers.api,
    servers.worker,
    servers.flower,
):
    app.command()(command)
for name, group in (
    ("runs", runs),
    ("batch", batches),
    ("sessions", sessions),
    ("schedule", schedules),
    ("webhooks", webhooks),
    ("budgets", budgets),
    ("mcp", mcp),
    ("waits", waits),
    ("keys", keys),
    ("users", users),
):
    app.add_typer(group.app, name=name)


@app.callback()
def _options(
    tenant: Annotated[str | None, typer.Option(help="With the operator's key: the tenant to act for.")] = None,
) -> None:
    if tenant is not None:
        if not tenant.strip():  # An unset shell variable must not mean the tenant `default`.
            raise ConfigError("--tenant is empty.")
        os.environ["COVEY_TENANT"] = tenant


def main() -> None:
    gc.set_threshold(50_000, 10, 10)  # Imports and runs make many objects, and few cycles.
    status: int | str | None = 0
    try:
        app(prog_name="covey")
    except CoveyError as error:
        print(f"Error: {' '.join(plain(str(error)).split())}", file=sys.stderr)
        misuse = isinstance(error, ConfigError) or (isinstance(error, ApiError) and error.status < 500)
        status = MISUSED if misuse else FAILED
    except BrokenPipeError:
        status = FAILED
    except OSError as error:
        if error.filename is None:
            raise
        print(f"Error: Cannot use {plain(str(error.filename))}: {error.strerror}.", file=sys.stderr)
        status = MISUSED
    except SystemExit as exit_:
        status = exit_.code
    if "covey_cli.process" in sys.modules:
        # Everything is stored by now. A tool's hung thread must not keep the process alive, nor a slow teardown.
        with suppress(BrokenPipeError):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(status if isinstance(status, int) else 0)
    sys.exit(status)
