"""`covey sessions`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from covey_cli.connection import connect
from covey_cli.options import Agent, Cursor, Goal, Json, ModelName, OnBusy, User
from covey_cli.output import note, print_json, print_page

if TYPE_CHECKING:
    from covey import Client
    from covey.types.sessions import Session

app = typer.Typer(help="Conversations that runs continue.", no_args_is_help=True)

SessionId = Annotated[str, typer.Argument(metavar="SESSION_ID")]
Project = Annotated[str | None, typer.Option(help="A label to group sessions by.")]


def _act(action: Callable[["Client"], "Session"], json: bool, remark: str = "") -> None:
    with connect() as client:
        session = action(client)
    return print_json(session) if json else print(session.id + remark)


@app.command()
def create(
    agent: Agent = None,
    model: ModelName = None,
    user: User = None,
    project: Project = None,
    goal: Goal = None,
    on_busy: OnBusy = None,
    from_run: Annotated[str | None, typer.Option(help="Begin with the conversation up to this run's end.")] = None,
    json: Json = False,
) -> None:
    """Print a new session's id, for `covey run --session`."""
    _act(
        lambda c: c.create_session(
            agent=agent, model=model, user=user, project=project, goal=goal, on_busy=on_busy, from_run=from_run
        ),
        json,
    )


@app.command("list")
def list_sessions(
    user: str | None = None,
    source: Annotated[str | None, typer.Option(help="manual, cron, batch or ext.")] = None,
    project: Project = None,
    pinned: Annotated[bool, typer.Option("--pinned")] = False,
    limit: int = 20,
    cursor: Cursor = None,
    json: Json = False,
) -> None:
    """List sessions, newest first."""
    with connect() as client:
        page = client.sessions(
            user=user, source=source, project=project, pinned=pinned or None, limit=limit, cursor=cursor
        )
    header = ["ID", "SOURCE", "USER", "PROJECT", "TURNS", "LAST USED (UTC)", ""]
    print_page(
        page,
        json,
        header,
        lambda s: (s.id, s.source, s.user, s.project, s.turns, f"{s.updated_at:%F %T}", "pinned" * s.pinned),
    )


@app.command()
def show(session_id: SessionId, limit: int = 100, cursor: Cursor = None, json: Json = False) -> None:
    """Print the transcript of a session's latest runs."""
    from covey_cli.render import transcript

    with connect() as client:
        if json:
            return print_json(client.session(session_id))
        page = client.session_messages(session_id, limit=limit, cursor=cursor)
    print(*transcript(page.data), sep="\n")
    return note(f"For earlier runs: --cursor {page.next_cursor}") if page.next_cursor else None


@app.command()
def fork(
    session_id: SessionId,
    from_run: Annotated[str | None, typer.Option(help="Copy only up to this run's end.")] = None,
    json: Json = False,
) -> None:
    """Print the id of a copy."""
    _act(lambda client: client.fork_session(session_id, from_run=from_run), json)


@app.command()
def pin(session_id: SessionId, json: Json = False) -> None:
    """Keep a session from retention."""
    _act(lambda client: client.update_session(session_id, pinned=True), json, " is pinned.")


@app.command()
def unpin(session_id: SessionId, json: Json = False) -> None:
    """Let retention delete a session."""
    _act(lambda client: client.update_session(session_id, pinned=False), json, " is not pinned.")


@app.command()
def delete(session_id: SessionId, json: Json = False) -> None:
    """Delete a session with its runs. Their costs stay in the ledger."""
    _act(lambda client: client.delete_session(session_id), json, " is deleted.")
