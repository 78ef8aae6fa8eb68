"""A worker's remote sources, and the tools that they give a run."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, NamedTuple

from covey.backend import Backend
from covey.config import plugins
from covey.errors import ConfigError
from covey.fields import ARCADE, PLUGIN, matches
from covey.redaction import diagnostic
from covey_workers.arcade.toolkits import Toolkits
from covey_workers.remote.source import Catalogue, Offer, Source
from covey_workers.remote.tool import RemoteTool
from covey_workers.remote.troubles import ServerDown, Trouble, Unusable
from covey_workers.stretch import Stretch

if TYPE_CHECKING:
    from covey_workers.mcp.sources import Sources


@dataclass(frozen=True)
class Listed:
    source: Source
    catalogue: Catalogue
    patterns: tuple[str, ...]


class Troubled(NamedTuple):
    source: Source
    trouble: Trouble


Seen = Listed | Troubled | Unusable


@lru_cache(128)
def tools_of(listed: Listed, *, validating: bool) -> dict[str, RemoteTool]:
    """Raises `ServerDown` if a pattern matches nothing."""
    allowed: dict[str, Offer] = {}
    for pattern in listed.patterns:
        if not (found := {offer.name: offer for offer in listed.catalogue.tools if _allows(pattern, offer)}):
            raise ServerDown(f"it has no tool that matches {pattern!r}", transient=False)
        allowed |= found
    tools = (RemoteTool(listed.source, allowed[name], validates=validating) for name in sorted(allowed))
    return {tool.definition.name: tool for tool in tools}


def _allows(pattern: str, offer: Offer) -> bool:
    return matches([offer.name, *offer.full_names], [pattern])


class Catalogues:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.arcade = Toolkits(backend)

    @cached_property
    def mcp(self) -> "Sources":
        from covey_workers.mcp.sources import Sources  # The SDK is slow to load, and many workers never need it.

        return Sources(self._backend)

    async def close(self) -> None:
        await self.arcade.close()
        if "mcp" in vars(self):
            await self.mcp.close()

    def require_granted(self, stretch: Stretch) -> None:
        """Raises `ConfigError` for a source that this run may not have."""
        config = self._backend.config
        for name in stretch.agent.sources:
            declared = config.arcade if name.startswith(ARCADE) else config.mcp.get(name)
            if not (declared.granted_to(stretch.run.tenant) if declared else name.startswith(PLUGIN)):
                kind = "Arcade toolkit" if name.startswith(ARCADE) else "MCP server"
                raise ConfigError(f"This worker's covey.toml gives this tenant no {kind} {name!r}.")

    async def look(self, stretch: Stretch, name: str, *, validating: bool, hurried: bool = False) -> Seen:
        """Opens no wait."""
        if isinstance(source := self._source(name), Unusable):
            return source
        try:
            catalogue = await source.catalogue(stretch, hurried=hurried)
            tools_of(listed := Listed(source, catalogue, tuple(stretch.agent.sources[name])), validating=validating)
        except Trouble as trouble:
            return Troubled(source, trouble)
        return listed

    def _source(self, name: str) -> Source | Unusable:
        if name.startswith(ARCADE):
            return self.arcade.source(name)
        if not name.startswith(PLUGIN):
            return self.mcp.source(name)
        if name not in self._backend.config.mcp:
            return Unusable(diagnostic(plugins.named(name).fault or "its plugin has no such server"))
        try:
            return self.mcp.source(name)
        except ConfigError as error:
            return Unusable(str(error))
