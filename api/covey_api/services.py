"""What routes work with."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from fastapi import Request

from covey.admission import admit
from covey.backend import Backend
from covey.config import Config
from covey.connections.consent import Consent
from covey.connections.links import Links
from covey.errors import ConfigError, invalid
from covey.offers import require_offered
from covey.store import Store
from covey.store.submissions import NewRun
from covey.types import RunRequest, Wait, WaitKind
from covey_api.access import Caller
from covey_api.attachments import require_files
from covey_api.following import Following


@dataclass(frozen=True)
class Services:
    backend: Backend
    config: Config
    store: Store
    following: Following
    public_url: str
    links: Links
    consent: Consent

    async def admit(self, caller: Caller, request: RunRequest, *, budgeted: bool = False) -> NewRun:
        caller.require_full_scope()
        if not caller.operator:
            require_offered(self.config, caller.tenant, request)
        new = admit(self.config, caller.tenant, request, budgeted=budgeted)
        if not self.backend.settings.cluster and new.queue not in (served := self.config.queues):
            raise invalid(
                f"queue: an embedded server serves only the queues that its agents name: {', '.join(served)}."
            )
        if new.files:
            await require_files(self.store, caller.tenant, new.files)
        return new

    async def add_links(self, waits: Iterable[Wait], caller: Caller) -> None:
        """Links exist only in answers to an owner who may change things. They are in no row, event or log."""
        if caller.read_only:
            return
        for wait in waits:
            if wait.kind is WaitKind.CONNECTION:
                with suppress(ConfigError):  # Without the vault's key there is no link, but the run can still be shown.
                    wait.url = await self.links.url_of(wait.id)


def services_of(request: Request) -> Services:
    # Not a FastAPI dependency: resolving one costs more than most of our routes do.
    services: Services = request.app.state.services
    return services
