"""`covey run` and `covey runs`."""

import sys
from collections import deque
from typing import TYPE_CHECKING, Annotated

import typer

from covey.errors import ConfigError
from covey_cli.accounts import Accounts, accounts_of
from covey_cli.files import read_json
from covey_cli.options import (
    Agent,
    Cursor,
    Detach,
    Files,
    Goal,
    MaxTurns,
    Metadata,
    ModelName,
    PriorityName,
    Queue,
    Schema,
    Timeout,
    pairs_of,
)
from covey_cli.output import (
    FAILED,
    INTERRUPTED,
    MISUSED,
    Json,
    User,
    brief,
    money,
    note,
    plain,
    print_json,
    print_page,
)

if TYPE_CHECKING:
    from covey import Client, Run

app = typer.Typer(help="List, show, cancel and retry runs.", no_args_is_help=True)

RunId = Annotated[str, typer.Argument(metavar="RUN_ID")]


def run(
    prompt: Annotated[str, typer.Argument(help="What to do; - reads it from standard input.")],
    agent: Agent = None,
    model: ModelName = None,
    user: User = None,
    session: Annotated[str | None, typer.Option(metavar="ID", help="The session to continue, or `new`.")] = None,
    on_busy: Annotated[str | None, typer.Option(help="enqueue, reject or interrupt.")] = None,
    goal: Goal = None,
    timeout: Timeout = None,
    max_turns: MaxTurns = None,
    budget: Annotated[str | None, typer.Option(metavar="USD", help="The most that the whole tree may cost.")] = None,
    priority: PriorityName = None,
    queue: Queue = None,
    start_at: Annotated[str | None, typer.Option(help="An RFC 3339 time.")] = None,
    economy: Annotated[
        bool | None, typer.Option("--economy/--no-economy", help="Use the provider's batch API: cheaper, and slower.")
    ] = None,
    finish_by: Annotated[str | None, typer.Option(help="With --economy: an RFC 3339 time, or text such as 6h.")] = None,
    accounts: Accounts = None,
    output_schema: Schema = None,
    metadata: Metadata = None,
    files: Files = None,
    stream: Annotated[bool, typer.Option("--stream", help="Show the reply as it is written.")] = False,
    idempotency_key: Annotated[str | None, typer.Option(help="The same key again gives the same run.")] = None,
    detach: Detach = False,
    json: Json = False,
) -> None:
    """Run an agent. The answer goes to standard output; progress and costs go to standard error."""
    from covey_cli.connection import connect

    if prompt == "-":
        try:
            prompt = sys.stdin.buffer.read().decode("utf-8-sig")
        except UnicodeDecodeError:
            raise ConfigError("Standard input is not UTF-8 text.") from None
    schema, pairs = read_json(output_schema) if output_schema else None, pairs_of(metadata)
    with connect(work=True, lasting=detach) as client:
        if session == "new":
            session = client.create_session(agent=agent, model=model, user=user).id
            note(f"To continue this conversation: covey run --session {session} PROMPT")
        submitted = client.submit(
            prompt,
            session_id=session,
            on_busy=on_busy,
            goal=goal,
            agent=agent,
            model=model,
            user=user,
            timeout=timeout,
            max_turns=max_turns,
            budget_usd=budget,
            priority=priority,
            queue=queue,
            start_at=start_at,
            economy=economy,
            finish_by=finish_by,
            accounts=accounts_of(accounts),
            output_schema=schema,
            metadata=pairs,
            files=[client.upload(path, user=user).id for path in files or ()],
            stream=stream,
            idempotency_key=idempotency_key,
        )
        attend(client, submitted, detach=detach, json=json)


@app.command("list")
def list_runs(
    status: Annotated[str | None, typer.Option(help="Such as running or failed.")] = None,
    agent: str | None = None,
    user: str | None = None,
    queue: str | None = None,
    session: str | None = None,
    schedule: Annotated[str | None, typer.Option(help="A schedule's name or id.")] = None,
    since: Annotated[str | None, typer.Option(help="A date or a time, in UTC.")] = None,
    until: Annotated[str | None, typer.Option(help="A date or a time, left out itself.")] = None,
    include_subagents: Annotated[bool, typer.Option("--include-subagents")] = False,
    limit: int = 20,
    cursor: Cursor = None,
    json: Json = False,
) -> None:
    """List runs, newest first."""
    from covey_cli.connection import connect

    with connect() as client:
        page = client.runs(
            status=status,
            agent=agent,
            user=user,
            queue=queue,
            session_id=session,
            schedule_id=schedule and client.schedule(schedule).id,
            since=since,
            until=until,
            include_subagents=include_subagents,
            limit=limit,
            cursor=cursor,
        )
    header = ["ID", "STATUS", "AGENT", "CREATED (UTC)", "COST", "INPUT"]
    print_page(
        page,
        json,
        header,
        lambda r: (
            r.id,
            r.status,
            r.agent,
            f"{r.created_at:%F %T}",
            money(r.cost_usd, r.cost_complete),
            brief(r.input, 40),
        ),
    )


@app.command()
def show(
    run_id: RunId,
    follow: Annotated[bool, typer.Option("--follow", help="Show progress until the run ends.")] = False,
    json: Json = False,
) -> None:
    """Show a run's transcript and its cost tree."""
    from covey_cli import render
    from covey_cli.connection import connect

    with connect(work=follow) as client:
        found = client.get(run_id)
        if follow:
            return attend(client, found, json=json, cancel_on_interrupt=False)
        if json:
            return print_json(found)
        print(*render.transcript(client.messages(run_id)), sep="\n")
        if found.error:
            print(f"[{found.status}] {found.error.code}: {plain(found.error.message)}")
        for wait in found.waits:
            if wait.kind.on_person:
                print(render.invitation(wait))
        return print("", *render.cost_tree(client, found), sep="\n")


@app.command()
def cancel(run_id: RunId, json: Json = False) -> None:
    """Cancel a run and its subagents."""
    from covey_cli.connection import connect

    with connect() as client:
        cancelled = client.cancel(run_id)
    return print_json(cancelled) if json else print(cancelled.id, cancelled.status)


@app.command()
def retry(
    run_id: Annotated[str | None, typer.Argument(metavar="[RUN_ID]")] = None,
    since: Annotated[
        str | None, typer.Option(help="All that failed or timed out since a date or time, or within one such as 2h.")
    ] = None,
    until: Annotated[str | None, typer.Option(help="The same, left out itself.")] = None,
    error_code: Annotated[list[str] | None, typer.Option(help="Such as model_unavailable. May be repeated.")] = None,
    agent: str | None = None,
    user: str | None = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the runs that match, and retry none.")] = False,
    detach: Detach = False,
    json: Json = False,
) -> None:
    """Continue a failed, timed-out or cancelled run from its last step, or many with --since."""
    from covey_cli.connection import connect

    if any((since, until, error_code, agent, user, dry_run)) if run_id else not since:
        raise ConfigError("Give either a run's id, or --since with any other filters.")
    with connect(work=not dry_run, lasting=detach and not dry_run) as client:
        if run_id:
            return attend(client, client.retry(run_id), detach=detach, json=json)
        retries = client.retry_runs(
            str(since), until=until, error_codes=error_code or (), agent=agent, user=user, dry_run=dry_run
        )
        for skipped in retries.skipped:
            note(f"Skipped {skipped.run_id}: {skipped.reason.message}")
        note(f"{'Would retry' if dry_run else 'Retrying'} {len(retries.retried):,} runs.")
        if json:
            print_json(retries)
        failed = any(skipped.reason.code == "backlog_full" for skipped in retries.skipped)
        for each in retries.retried:
            ended = None if detach or dry_run else client.wait(each)
            failed |= bool(ended and ended.error)
            if not json:
                print(each, *([ended.status] if ended else []), *([ended.error.code] if ended and ended.error else []))
    raise typer.Exit(FAILED if failed else 0)


def attend(client: "Client", run: "Run", *, json: bool, detach: bool = False, cancel_on_interrupt: bool = True) -> None:
    if detach:
        return print_json(run) if json else print(run.id)
    from covey_cli import render

    try:
        events = render.with_invitations(client, run.id)
        if json:
            deque(events, maxlen=0)
        else:
            note(run.id)
            render.show_progress(events)
        run = client.get(run.id)
    except KeyboardInterrupt:
        if cancel_on_interrupt:
            client.cancel(run.id)
            note(f"Cancelled. To continue from the last step: covey runs retry {run.id}")
        raise typer.Exit(INTERRUPTED) from None
    if json:
        print_json(run)
    else:
        render.report(client, run)
    if run.error:
        raise typer.Exit(MISUSED if run.error.code == "config_error" else FAILED)
    return None
