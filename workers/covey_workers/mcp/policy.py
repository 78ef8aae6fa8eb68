"""What a run does about a server that it cannot use: wait, fail, or go on and tell the model."""

import time
from itertools import takewhile

from covey.journal import ServerFailed, ServerSkipped
from covey.store.connections import Ask, want_connection
from covey.store.waits import Want
from covey.types import WaitKind
from covey_workers.mcp.pool import Owner
from covey_workers.mcp.server import McpServer
from covey_workers.mcp.troubles import NeedsConsent, ServerDown, Trouble
from covey_workers.models.retries import backoff
from covey_workers.outcomes import Failed, Parked
from covey_workers.stretch import Stretch

_KEPT = ("error", "scope", "resource_metadata")
"""What a wait keeps of a challenge. The rest is free text from the server."""


def owner_of(stretch: Stretch) -> Owner:
    return Owner(stretch.run.tenant, stretch.run.user_id)


def react(stretch: Stretch, server: McpServer, trouble: Trouble, *, listing: bool) -> Parked | Failed | str:
    """A string is what to tell the model, which then goes on."""
    if skipped := (stretch.agent.skipped_servers | stretch.history.skipped_servers).get(server.name):
        return skipped
    reaction = (
        _to_consent(stretch, server, trouble)
        if isinstance(trouble, NeedsConsent)
        else _to_outage(stretch, server, trouble, listing)
    )
    if isinstance(reaction, str) and (listing or isinstance(trouble, NeedsConsent)):
        stretch.record(ServerSkipped(server.name, reaction))
    return reaction


def _to_consent(stretch: Stretch, server: McpServer, trouble: NeedsConsent) -> Parked | Failed | str:
    agent, challenge = stretch.agent, trouble.challenge
    if agent.on_missing_connection == "skip":
        return str(trouble)
    if agent.on_missing_connection == "fail":
        return Failed("connection_required", f"The user must connect the MCP server {server.name!r}, or grant it more.")
    if _outage_so_far(stretch, server):  # It has answered, so the wait for a person is no part of an outage.
        stretch.record(ServerFailed(server.name, str(trouble), time.time(), None))
    connection = server.connection_of(owner_of(stretch))
    params = {key: value[:2000] for key, value in (challenge.params if challenge else {}).items() if key in _KEPT}
    configured = server.config.oauth and server.config.oauth.scopes
    scopes = (
        configured
        if configured and not (challenge and challenge.insufficient_scope)
        else params.get("scope", "").split()
    )
    return Parked(
        [want_connection(connection, trouble.generation, Ask(None, server.name, scopes, params), agent.wait_timeout)]
    )


def _to_outage(stretch: Stretch, server: McpServer, trouble: ServerDown, listing: bool) -> Parked | Failed | str:
    now, earlier = time.time(), _outage_so_far(stretch, server)
    lasting = not trouble.transient or (earlier and now - earlier[0].failed_at >= server.config.retry_for)
    retry_at = None if lasting else now + backoff(len(earlier))
    stretch.record(ServerFailed(server.name, str(trouble), now, retry_at))
    if retry_at:
        return Parked([Want(WaitKind.TIMER, f"{server.name} {retry_at}", retry_at)])
    if listing and stretch.agent.on_server_error == "fail":
        return Failed("server_unavailable", f"The MCP server {server.name!r} cannot be used: {trouble}")
    return f"It failed: {trouble}"


def _outage_so_far(stretch: Stretch, server: McpServer) -> list[ServerFailed]:
    own = [step for step in stretch.history.server_failures if step.server == server.name]
    return list(takewhile(lambda step: step.retry_at, reversed(own)))[::-1]
