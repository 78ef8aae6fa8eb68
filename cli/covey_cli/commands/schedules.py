"""`covey schedule`."""

from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING, Annotated
from zoneinfo import ZoneInfo

import typer

from covey.errors import ConfigError
from covey_cli.commands.runs import attend
from covey_cli.connection import connect, has_lasting_server
from covey_cli.options import Cursor, Detach, Json
from covey_cli.output import FAILED, note, plain, print_json, print_page
from covey_cli.run_settings import RunSettings, with_run_settings

if TYPE_CHECKING:
    from covey import Client
    from covey.types.schedules import Schedule

app = typer.Typer(help="Run agents on a cron schedule.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(help="A schedule's name or id.")]
Zone = Annotated[str, typer.Option(help="Such as Europe/Berlin.")]
_CRON_HELP = 'Five fields, such as "0 8 * * mon-fri", or six with seconds first.'


def _local(moment: datetime | None, zone: str) -> str:
    return f"{moment.astimezone(ZoneInfo(zone)):%a %F %T %Z}" if moment else "-"


def _state(schedule: "Schedule") -> str:
    if schedule.paused:
        return f"paused: {plain(schedule.pause_reason.message)}" if schedule.pause_reason else "paused"
    return f"next {_local(schedule.next_at, schedule.timezone)}"


def _details(schedule: "Schedule") -> str:
    fields = schedule.model_dump(mode="json", exclude={"name", "cron", "input", "paused", "pause_reason", "next_at"})
    lines = [f"{name:20}{value}" for name, value in fields.items() if value]
    return plain("\n".join([_state(schedule), *lines, "", schedule.input]))


def _act(action: Callable[["Client"], "Schedule"], json: bool, state: Callable[["Schedule"], str] = _state) -> None:
    with connect() as client:
        schedule = action(client)
    if state is _state and not (schedule.paused or has_lasting_server()):
        note("No server is running. Schedules fire only while `covey serve` does.")
    return print_json(schedule) if json else print(f"{plain(schedule.name)}  {schedule.cron}  {state(schedule)}")


@app.command("set")
@with_run_settings
def set_schedule(
    settings: RunSettings,
    name: Annotated[str, typer.Argument(help="A schedule of this name is replaced.")],
    prompt: Annotated[str, typer.Argument(help="It may use {scheduled_at} and {last_success_at}.")],
    cron: Annotated[str, typer.Option(help=_CRON_HELP)],
    timezone: Zone = "UTC",
    overlap: Annotated[str | None, typer.Option(help="skip, queue, replace or allow.")] = None,
    catch_up: Annotated[str | None, typer.Option(help="latest, all or none.")] = None,
    max_backlog: Annotated[int | None, typer.Option(help="The most firings that wait, or are caught up.")] = None,
    start_within: Annotated[str | None, typer.Option(help="Drop a firing that would start later than this.")] = None,
    jitter: Annotated[str | None, typer.Option(help="Delay firings by a fixed share of this.")] = None,
    session: Annotated[str | None, typer.Option(help="new, or continue.")] = None,
    project: Annotated[str | None, typer.Option(help="A label for its sessions.")] = None,
    budget: Annotated[str | None, typer.Option(metavar="USD", help="For each firing.")] = None,
    monthly_budget: Annotated[str | None, typer.Option(metavar="USD")] = None,
    json: Json = False,
) -> None:
    """Create or replace a schedule."""

    def upsert(client: "Client") -> "Schedule":
        return client.set_schedule(
            name,
            cron,
            prompt,
            timezone=timezone,
            overlap=overlap,
            catch_up=catch_up,
            max_backlog=max_backlog,
            start_within=start_within,
            jitter=jitter,
            session=session,
            project=project,
            monthly_budget_usd=monthly_budget,
            **settings.fields(client, budget),
        )

    _act(upsert, json)


@app.command()
def preview(
    cron: Annotated[str, typer.Argument(help=_CRON_HELP)],
    timezone: Zone = "UTC",
    after: Annotated[str | None, typer.Option(help="An RFC 3339 time.")] = None,
    count: int = 5,
    json: Json = False,
) -> None:
    """Show when a cron expression fires."""
    from covey.types.schedules import Times

    with connect() as client:
        times = client.preview(cron, timezone, after=after, count=count)
    return print_json(Times(times=times)) if json else print(*(_local(each, timezone) for each in times), sep="\n")


@app.command("list")
def list_schedules(
    user: str | None = None,
    paused: Annotated[bool, typer.Option("--paused")] = False,
    limit: int = 100,
    cursor: Cursor = None,
    json: Json = False,
) -> None:
    """List schedules by name."""
    with connect() as client:
        page = client.schedules(user=user, paused=paused or None, limit=limit, cursor=cursor)
    print_page(
        page, json, ["NAME", "CRON", "ZONE", "USER", "STATE"], lambda s: (s.name, s.cron, s.timezone, s.user, _state(s))
    )


@app.command()
def show(name: Name, json: Json = False) -> None:
    """Show a schedule with its settings."""
    _act(lambda client: client.schedule(name), json, _details)


@app.command()
def history(name: Name, limit: int = 20, cursor: Cursor = None, json: Json = False) -> None:
    """List a schedule's firings, latest first, with the reason for each that was skipped."""
    with connect() as client:
        zone, page = client.schedule(name).timezone, client.firings(name, limit=limit, cursor=cursor)
    header = ["SCHEDULED", "TRIGGER", "STATUS", "RUN", "REASON"]
    print_page(
        page,
        json,
        header,
        lambda f: (_local(f.scheduled_at, zone), f.trigger, f.status, f.run_id, f.reason and f.reason.message),
    )


@app.command()
def pause(name: Name, json: Json = False) -> None:
    """Stop firing. Runs under way go on."""
    _act(lambda client: client.pause_schedule(name), json)


@app.command()
def resume(name: Name, json: Json = False) -> None:
    """Fire again, from now on."""
    _act(lambda client: client.resume_schedule(name), json)


@app.command()
def delete(name: Name, json: Json = False) -> None:
    """Delete a schedule and its history. Its runs and sessions stay."""
    _act(lambda client: client.delete_schedule(name), json, lambda _: "deleted")


@app.command()
def run(name: Name, detach: Detach = False, json: Json = False) -> None:
    """Fire a schedule now, and follow its run."""
    with connect(work=True, lasting=detach) as client:
        firing = client.run_schedule(name)
        if firing.run_id:
            return attend(client, client.get(firing.run_id), detach=detach, json=json)
    print_json(firing) if json else print(firing.status, plain(firing.reason.message) if firing.reason else "")
    raise typer.Exit(FAILED if firing.reason else 0)


@app.command()
def backfill(
    name: Name,
    since: Annotated[str, typer.Option("--from", help="A date or a time, in the schedule's zone.")],
    until: Annotated[str, typer.Option("--to", help="Likewise, and left out itself.")],
    json: Json = False,
) -> None:
    """Queue the past firings of a range that have had no run."""
    from covey.types.schedules import Times

    try:
        start, end = datetime.fromisoformat(since), datetime.fromisoformat(until)
    except ValueError:
        raise ConfigError(
            "--from and --to take a date such as 2027-01-31, or a time such as 2027-01-31T08:00."
        ) from None
    with connect() as client:
        zone = ZoneInfo((schedule := client.schedule(name)).timezone)
        times = client.backfill(
            name, start.replace(tzinfo=start.tzinfo or zone), end.replace(tzinfo=end.tzinfo or zone)
        )
    if schedule.paused:
        note("The schedule is paused. They start once it is resumed.")
    elif not has_lasting_server():
        note("No server is running. They start once `covey serve` does.")
    return print_json(Times(times=times)) if json else print(f"Queued {len(times)} firing{'s' * (len(times) != 1)}.")
