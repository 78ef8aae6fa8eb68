"""What every remote source of tools provides."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, Self

from covey.config.servers import SourceConfig
from covey.text import digest_of, dump, scrub
from covey_workers.history import Call
from covey_workers.outcomes import Parked
from covey_workers.remote.fairness import FairLimit
from covey_workers.stretch import Stretch
from covey_workers.tools.protocol import Result

CATALOGUE_SECONDS = 300
MAX_TOOLS = 50_000


class Offer(NamedTuple):
    """A tool as its source lists it."""

    name: str
    description: str | None
    schema: dict[str, Any]
    idempotent: bool = False
    full_names: Sequence[str] = ()
    """If the source has its own. It is called by the first."""


@dataclass(frozen=True)
class Catalogue:
    """Equal by content, so that what is built from one serves every user and outlasts a new listing."""

    digest: str
    tools: tuple[Offer, ...] = field(compare=False)

    @classmethod
    def of(cls, offers: Iterable[Offer]) -> Self:
        # Sorted, so that the prompt is the same whichever order a source lists in.
        tools = tuple(Offer(*scrub(offer)) for offer in sorted(offers, key=lambda offer: offer.name))
        return cls(digest_of(dump(tools)), tools)


class Source(Protocol):
    """Each method raises a `Trouble` if the source cannot be used."""

    name: str
    limit: FairLimit

    @property
    def config(self) -> SourceConfig: ...

    async def catalogue(self, stretch: Stretch, *, hurried: bool) -> Catalogue:
        """`hurried` is as for `Listings.get`."""

    async def call(self, stretch: Stretch, call: Call, tool: Offer, arguments: dict[str, Any]) -> Result | Parked:
        """Raises `TimeoutError` after the agent's `tool_timeout`, or `OutcomeUnknown`."""

    async def require_consent(self, stretch: Stretch, call: Call, tool: Offer | None) -> None:
        """Returns if the user has given all the consent that can be asked for ahead of a call."""
