"""`covey run` and `covey runs`."""

from collections import deque
from typing import TYPE_CHECKING, Annotated

import typer

from covey.errors import ConfigError
from covey_cli.connection import connect
from covey_cli.files import read_text
from covey_cli.options import Cursor, Detach, Json, OnBusy
from covey_cli.output import FAILED, INTERRUPTED, MISUSED, brief, money, note, plain, print_json, print_page
from covey_cli.run_settings import RunSettings, with_run_settings

if TYPE_CHECKING:
    from covey import Client, Run

app = typer.Typer(help="List, show, cancel and retry runs.", no_args_is_help=True)

RunId = Annotated[str, typer.Argument(metavar="RUN_ID")]


@with_run_settings
def run(
    settings: RunSettings,
    prompt: Annotated[str, typer.Argument(help="What to do; - reads it from standard input.")],
    session: Annotated[str | None, typer.Option(metavar="ID", help="The session to continue, or `new`.")] = None,
    on_busy: OnBusy = None,
    budget: Annotated[str | None, typer.Option(metavar="USD", help="The most that the whole tree may cost.")] = None,
    start_at: Annotated[str | None, typer.Option(help="An RFC 3339 time.")] = None,
    stream: Annotated[bool, typer.Option("--stream", help="Show the reply as it is written.")] = False,
    idempotency_key: Annotated[str | None, typer.Option(help="The same key again gives the same run.")] = None,
    detach: Detach = False,
    json: Json = False,
) -> None:
    """Run an agent. The answer goes to standard output; progress and costs go to standard error."""
    prompt = read_text(None) if prompt == "-" else prompt
    with connect(work=True, lasting=detach) as client:
        fields = settings.fields(client, budget)
        if session == "new":
            session = client.create_session(agent=fields["agent"], model=fields["model"], user=fields["user"]).id
            note(f"To continue this conversation: covey run --session {session} PROMPT")
        submitted = client.submit(
            prompt,
            session_id=session,
            on_busy=on_busy,
            start_at=start_at,
            stream=stream,
            idempotency_key=idempotency_key,
            **fields,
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

    def row(run: "Run") -> list[object]:
        cost = money(run.cost_usd, run.cost_complete)
        return [run.id, run.status, run.agent, f"{run.created_at:%F %T}", cost, brief(run.input, 40)]

    print_page(page, json, ["ID", "STATUS", "AGENT", "CREATED (UTC)", "COST", "INPUT"], row)


@app.command()
def show(
    run_id: RunId,
    follow: Annotated[bool, typer.Option("--follow", help="Show progress until the run ends.")] = False,
    json: Json = False,
) -> None:
    """Show a run's transcript and its cost tree."""
    from covey_cli import render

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
