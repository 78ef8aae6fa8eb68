"""What routes work with."""

from dataclasses import dataclass

from fastapi import Request

from covey.backend import Backend
from covey.config import Config
from covey.store import Store
from covey_api.following import Following


@dataclass(frozen=True)
class Services:
    backend: Backend
    config: Config
    store: Store
    following: Following


def services_of(request: Request) -> Services:
    # Not a FastAPI dependency: resolving one costs more than most of our routes do.
    services: Services = request.app.state.services
    return services
