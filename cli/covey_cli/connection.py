"""Gives a command its client. Every command imports this, so it imports nothing slow until it is called."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from covey.errors import ConfigError

if TYPE_CHECKING:
    from covey import Client


@contextmanager
def connect(*, work: bool = False, lasting: bool = False, retry_for: float = 30) -> Iterator["Client"]:
    """`work`: the command needs runs to move. `lasting`: they must go on moving after it has exited."""
    from covey import Client
    from covey.settings import load_settings
    from covey_cli.embedded import Embedded

    settings = load_settings()
    if settings.url is None and settings.cluster:
        raise ConfigError("In cluster mode, set COVEY_URL to the address of `covey api`.")
    embedded = None if settings.url else Embedded(settings, work, lasting)
    try:
        with Client(retry_for=retry_for, locate=embedded.locate if embedded else None) as client:
            yield client
    finally:
        if embedded:
            embedded.stop()


def has_lasting_server() -> bool:
    from covey.address import embedded_address
    from covey.settings import load_settings

    settings = load_settings()
    return bool(settings.url or ((address := embedded_address(settings.data_dir)) and not address.temporary))
