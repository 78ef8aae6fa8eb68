"""`covey batch`."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from covey.errors import ConfigError, Unreachable
from covey_cli.commands.budgets import set_budget
from covey_cli.connection import connect, has_lasting_server
from covey_cli.files import read_json, read_text
from covey_cli.options import Agent, Cursor, Detach, Json, MaxTurns, ModelName, Schema, Timeout
from covey_cli.output import FAILED, INTERRUPTED, note, print_json, print_page
from covey_cli.run_settings import RunSettings, with_run_settings

if TYPE_CHECKING:
    from covey import Batch, Client

app = typer.Typer(help="Run an agent over the rows of a file.", no_args_is_help=True)

BatchId = Annotated[str, typer.Argument(metavar="BATCH_ID")]
Out = Annotated[Path | None, typer.Option(help="Where the results go: *.csv, *.xlsx or *.jsonl.")]
Template = Annotated[str | None, typer.Option(help="The prompt, with {Column Name} fields.")]
TemplateFile = Annotated[Path | None, typer.Option(help="A file that holds the template.")]
RowBudget = Annotated[str | None, typer.Option(metavar="USD", help="The most that one row may cost.")]
Concurrency = Annotated[
    int | None, typer.Option(help="How many rows run at once. Default 100, or 10,000 with --economy.")
]

# A night's batch outlasts a lost network.
_PATIENCE = 24 * 3600


@app.command()
@with_run_settings
def run(
    settings: RunSettings,
    file: Annotated[Path, typer.Argument(help="CSV, TSV, JSONL, XLSX or a folder.")],
    template: Template = None,
    template_file: TemplateFile = None,
    out: Out = None,
    budget: Annotated[str | None, typer.Option(metavar="USD", help="The most that the batch may cost.")] = None,
    row_budget: RowBudget = None,
    limit: Annotated[int | None, typer.Option(help="Run only the first rows, and project cost and time.")] = None,
    concurrency: Concurrency = None,
    id_column: Annotated[str | None, typer.Option(help="Default: a column named id, if there is one.")] = None,
    sheet: Annotated[str | None, typer.Option(help="The sheet of a workbook.")] = None,
    encoding: Annotated[str | None, typer.Option(help="Such as cp1250, for a file that is not Unicode.")] = None,
    new: Annotated[bool, typer.Option("--new", help="Start over, even if this command has run before.")] = False,
    detach: Detach = False,
    json: Json = False,
) -> None:
    """Start a batch, or go on with the one that the same command began."""
    file.stat()
    _check_out(out, detach, source=file)
    text = _template(template, template_file)
    with connect(work=True, lasting=detach, retry_for=_PATIENCE) as client:
        batch = client.submit_batch(
            file,
            template=text,
            row_budget_usd=row_budget,
            limit=limit,
            max_concurrency=concurrency,
            id_column=id_column,
            sheet=sheet,
            encoding=encoding,
            reattach=not new,
            confirm=_confirm,
            **settings.fields(client, budget),
        )
        _attend(client, batch, out, detach=detach, json=json)


@app.command("list")
def list_batches(limit: int = 20, cursor: Cursor = None, json: Json = False) -> None:
    """List batches, newest first."""
    from covey_cli.batch_display import spend

    with connect() as client:
        page = client.batches(limit=limit, cursor=cursor)
    header = ["ID", "STATUS", "DONE", "COST", "CREATED (UTC)", "NAME"]
    print_page(
        page, json, header, lambda b: (b.id, b.status, f"{b.done}/{b.total}", spend(b), f"{b.created_at:%F %T}", b.name)
    )


@app.command()
def status(
    batch_id: BatchId,
    follow: Annotated[bool, typer.Option("--follow", help="Show progress until the batch stops.")] = False,
    json: Json = False,
) -> None:
    """Show a batch's counts, spend and waits."""
    with connect(work=follow, retry_for=_PATIENCE if follow else 30) as client:
        batch = client.batch(batch_id)
        return _attend(client, batch, None, json=json) if follow else _show(batch, json)


@app.command()
def export(
    batch_id: BatchId,
    out: Out = None,
    format: Annotated[str | None, typer.Option(help="jsonl, csv or xlsx. Default: by --out, or jsonl.")] = None,
    status: Annotated[list[str] | None, typer.Option(help="Only rows with this status. May be repeated.")] = None,
) -> None:
    """Write the results as they stand, to a file or to standard output."""
    # A server that starts in this process takes over the descriptor of standard output.
    with open(os.dup(sys.stdout.fileno()), "wb") as stdout, connect() as client:
        client.export(batch_id, out or stdout, format=format, status=status or ())


@app.command()
def retry(
    batch_id: BatchId,
    ids: Annotated[
        list[str] | None, typer.Option("--ids", help="Ids with commas. Default: all that did not succeed.")
    ] = None,
    whole_ids: Annotated[list[str] | None, typer.Option("--id", help="One id. May be repeated.")] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="From the start, with today's covey.toml.")] = False,
    template: Template = None,
    template_file: TemplateFile = None,
    agent: Agent = None,
    model: ModelName = None,
    output_schema: Schema = None,
    timeout: Timeout = None,
    max_turns: MaxTurns = None,
    row_budget: RowBudget = None,
    out: Out = None,
    detach: Detach = False,
    json: Json = False,
) -> None:
    """Retry rows from their last step. A new template or other setting implies --fresh."""
    _check_out(out, detach)
    named = [*(each.strip() for text in ids or () for each in text.split(",")), *(whole_ids or ())]
    text, schema = _template(template, template_file), read_json(output_schema) if output_schema else None
    with connect(work=True, lasting=detach, retry_for=_PATIENCE) as client:
        batch = client.retry_batch(
            batch_id,
            ids=named or None,
            fresh=fresh,
            template=text,
            agent=agent,
            model=model,
            output_schema=schema,
            timeout=timeout,
            max_turns=max_turns,
            row_budget_usd=row_budget,
        )
        _attend(client, batch, out, detach=detach, json=json)


@app.command()
def pause(batch_id: BatchId, json: Json = False) -> None:
    """Start no more rows. Those that have begun go on to their end."""
    with connect() as client:
        _show(client.pause_batch(batch_id), json)


@app.command()
def resume(
    batch_id: BatchId,
    all_rows: Annotated[bool, typer.Option("--all", help="Go on from a sample to all rows.")] = False,
    concurrency: Concurrency = None,
    out: Out = None,
    json: Json = False,
) -> None:
    """Go on with a batch. It is followed to its end if --out is given, or if no server would outlive this command."""
    _check_out(out, detach=False)
    follow = out is not None or not has_lasting_server()
    with connect(work=True, retry_for=_PATIENCE if follow else 30) as client:
        if concurrency is not None:
            client.set_batch_concurrency(batch_id, concurrency)
        if all_rows:
            client.extend_batch(batch_id)
        batch = client.resume_batch(batch_id)
        return _attend(client, batch, out, json=json) if follow else _show(batch, json)


@app.command()
def cancel(batch_id: BatchId, json: Json = False) -> None:
    """Stop every row. The results so far are kept."""
    with connect() as client:
        _show(client.cancel_batch(batch_id), json)


@app.command()
def budget(
    batch_id: BatchId,
    usd: Annotated[str, typer.Argument(metavar="USD", help="The new cap, not the amount to add.")],
    json: Json = False,
) -> None:
    """Set a batch's cap. Rows that waited for it continue."""
    set_budget(batch_id, usd, json)


def _template(text: str | None, path: Path | None) -> str | None:
    if text is not None and path:
        raise ConfigError("Give either --template or --template-file.")
    return read_text(path) if path else text


def _confirm(guess: str) -> None:
    """With nobody at a terminal to ask, the guess stands."""
    note(guess)
    if sys.stdin and sys.stdin.isatty() and sys.stderr.isatty():
        typer.confirm("Accept the guess?", default=True, abort=True, err=True)


def _check_out(out: Path | None, detach: bool, source: Path | None = None) -> None:
    """Before anything is spent."""
    from covey.client.batches import format_of

    if out is None:
        return
    format_of(out)
    if detach:
        raise ConfigError("--detach does not wait for results. Use `covey batch export` for them later.")
    if out.is_dir() or not os.access(out.parent, os.W_OK | os.X_OK):
        raise ConfigError(f"Cannot write {out}: its folder is missing or read-only, or it is a folder itself.")
    if source and (out.resolve().is_relative_to(source.resolve()) or (out.exists() and out.samefile(source))):
        raise ConfigError("--out must lie apart from the input, or the same command would not find its batch again.")


def _show(batch: "Batch", json: bool) -> None:
    from covey_cli.batch_display import summary

    return print_json(batch) if json else print(*summary(batch), sep="\n")


def _attend(client: "Client", batch: "Batch", out: Path | None, *, json: bool, detach: bool = False) -> None:
    if detach:
        return print_json(batch) if json else print(batch.id)
    from covey import RunStatus
    from covey_cli import batch_display

    if not json:
        note(f"{batch.id}: {batch.total:,} rows" + f", {batch.done:,} of them done" * bool(batch.done))
    try:
        batch = batch_display.follow(client, batch, quiet=json)
    except (KeyboardInterrupt, Unreachable) as stop:
        fate = "goes on without this command" if has_lasting_server() else "stops once its calls in flight have ended"
        note(f"{batch.id} {fate}. To go on from there: covey batch resume {batch.id} --out FILE, or `batch run` again.")
        raise (typer.Exit(INTERRUPTED) if isinstance(stop, KeyboardInterrupt) else stop) from None
    if out:
        client.export(batch.id, out)
    if json:
        print_json(batch)
    else:
        where = f"The results are in {out}." if out else f"For the results: covey batch export {batch.id} --out FILE"
        print(*batch_display.failures(client, batch), *batch_display.summary(batch), where, sep="\n")
    if batch.counts[RunStatus.SUCCEEDED] < batch.total:
        raise typer.Exit(FAILED)
    return None
