"""What routes work with."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from fastapi import Request

from covey.admission import admit
from covey.backend import Backend
from covey.config import DEFAULT_QUEUE, Config
from covey.connections.consent import Consent
from covey.connections.links import Links
from covey.errors import ConfigError, invalid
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
            _require_offered(self.config, caller.tenant, request)
        new = admit(self.config, caller.tenant, request, budgeted=budgeted)
        if not self.backend.settings.cluster and new.queue not in (served := self.config.queues):
            raise invalid(
                f"queue: an embedded server serves only the queues that its agents name: {', '.join(served)}."
            )
        if new.files:
            await require_files(self.store, caller.tenant, new.files)
        return new

    async def add_links(self, waits: Iterable[Wait], caller: Caller | None = None) -> None:
        """Links exist only in answers to an owner who may change things. They are in no row, event or log."""
        if caller and caller.read_only:
            return
        for wait in waits:
            if wait.kind is WaitKind.CONNECTION:
                with suppress(ConfigError):  # Without the vault's key there is no link, but the run can still be shown.
                    wait.url = await self.links.url_of(wait.id)


def _require_offered(config: Config, tenant: str, request: RunRequest) -> None:
    """Only the operator may look beyond the agent for a model or a queue."""
    agent = config.agents.get(request.agent)
    if agent is None or not agent.granted_to(tenant):
        return  # `admit` refuses it.
    offered = list(dict.fromkeys(filter(None, [agent.model, *agent.models])))
    if (request.model or agent.model) not in offered and (request.model or not agent.entry):
        choice = f"Choose from: {', '.join(offered)}." if offered else "The operator has given it none."
        raise invalid(f"model: the agent {request.agent!r} does not offer this model. {choice}", "unknown_model")
    if request.queue not in (None, queue := agent.queue or DEFAULT_QUEUE):
        raise invalid(f"queue: the agent runs only on the queue {queue!r}.")


def services_of(request: Request) -> Services:
    # Not a FastAPI dependency: resolving one costs more than most of our routes do.
    services: Services = request.app.state.services
    return services
