"""Records a server's health."""

from contextlib import suppress
from datetime import UTC, datetime

from covey.errors import CoveyError
from covey.store import Store, health
from covey.store.database import Unavailable
from covey.types.connections import Server, ServerStatus, ServerTool
from covey_workers.mcp.pool import Owner
from covey_workers.mcp.troubles import Challenged
from covey_workers.remote.names import exposed_name
from covey_workers.remote.source import Catalogue


async def report(store: Store, name: str, owner: Owner, seen: Catalogue | CoveyError, answers: int = 0) -> None:
    entry = Server(name=name, user=owner.user, checked_at=datetime.now(UTC))
    if isinstance(seen, Catalogue):
        entry.status = ServerStatus.READY
        entry.tools = [
            ServerTool(
                name=exposed_name(name, tool.name),
                server_name=tool.name,
                description=tool.description and tool.description[:300],
                idempotent=tool.idempotent,
            )
            for tool in seen.tools
        ]
    elif isinstance(seen, Challenged):
        entry.status = ServerStatus.AUTHORIZATION_REQUIRED
    else:
        entry.status, entry.error = ServerStatus.ERROR, str(seen)
    with suppress(Unavailable):
        await health.report_health(store, owner.tenant, entry, answers)
