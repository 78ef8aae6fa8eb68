"""What a run does about a server that it cannot use: wait, fail, or go on and tell the model."""

import time
from dataclasses import replace
from itertools import takewhile

from covey.journal import ServerFailed, ServerSkipped
from covey.store.connection_waits import want_connection
from covey.store.waits import Want
from covey.types import WaitKind
from covey_workers.asking import answer_to
from covey_workers.models.retries import backoff
from covey_workers.outcomes import Failed, Parked
from covey_workers.remote.source import Source
from covey_workers.remote.troubles import NeedsChoice, NeedsConsent, ServerDown, Trouble
from covey_workers.stretch import Stretch


def skipped(stretch: Stretch, source: str) -> str | None:
    """Why the run no longer waits for it."""
    return stretch.history.skipped_servers.get(source) or stretch.agent.skipped_servers.get(source)


def choice_subject(source: str) -> str:
    return f"account {source}"


def react(
    stretch: Stretch, server: Source, trouble: Trouble, *, listing: bool = False, purpose: str | None = None
) -> Parked | Failed | str:
    """A string is what to tell the model, which then goes on."""
    if reason := skipped(stretch, server.name):
        return reason
    if isinstance(trouble, NeedsConsent | NeedsChoice):
        reaction = _to_person(stretch, server, trouble, purpose)
    elif isinstance(trouble, ServerDown):
        reaction = _to_outage(stretch, server, trouble, listing)
    else:
        return str(trouble)
    if isinstance(reaction, str) and (listing or not isinstance(trouble, ServerDown)):
        stretch.record(ServerSkipped(server.name, reaction))
    return reaction


def _to_person(
    stretch: Stretch, server: Source, trouble: NeedsConsent | NeedsChoice, purpose: str | None
) -> Parked | Failed | str:
    agent = stretch.agent
    if agent.on_missing_connection == "skip":
        return str(trouble)
    if agent.on_missing_connection == "fail" and isinstance(trouble, NeedsChoice):
        names = ", ".join(trouble.accounts)
        return Failed("account_required", f"Name one of the user's accounts with {server.name!r} in accounts: {names}.")
    if agent.on_missing_connection == "fail":
        return Failed("connection_required", f"The user must connect {server.name!r}, or grant it more.")
    if _outage_so_far(stretch, server):  # It has answered, so the wait for a person is no part of an outage.
        stretch.record(ServerFailed(server.name, str(trouble), time.time(), None))
    if isinstance(trouble, NeedsConsent):
        ask = replace(trouble.ask, purpose=purpose)
        return Parked([want_connection(trouble.connection, trouble.generation, ask, agent.wait_timeout)])
    names = ", ".join(f"{name} ({who})" if who else name for name, who in trouble.accounts.items())
    question, schema = f"Which {server.name} account is this run to use? {names}", {"enum": list(trouble.accounts)}
    answer = answer_to(stretch, choice_subject(server.name), question, schema, server=server.name, purpose=purpose)
    return answer if isinstance(answer, Parked) else f"The user chose no account. {answer.reason or ''}".strip()


def _to_outage(stretch: Stretch, server: Source, trouble: ServerDown, listing: bool) -> Parked | Failed | str:
    now, earlier = time.time(), _outage_so_far(stretch, server)
    lasting = not trouble.transient or (earlier and now - earlier[0].failed_at >= server.config.retry_for)
    retry_at = None if lasting else now + backoff(len(earlier))
    stretch.record(ServerFailed(server.name, str(trouble), now, retry_at))
    if retry_at:
        return Parked([Want(WaitKind.TIMER, f"{server.name} {retry_at}", retry_at)])
    if listing and stretch.agent.on_server_error == "fail":
        return Failed("server_unavailable", f"The tools of {server.name!r} cannot be used: {trouble}")
    return f"It failed: {trouble}"


def _outage_so_far(stretch: Stretch, server: Source) -> list[ServerFailed]:
    own = [step for step in stretch.history.server_failures if step.server == server.name]
    return list(takewhile(lambda step: step.retry_at, reversed(own)))[::-1]
