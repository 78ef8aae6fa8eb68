"""All the tools of an agent that stand behind the gateway, looked up when they are asked for."""

import asyncio
import json
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import cast

from covey.definition import Definition
from covey.fields import prefix_of
from covey.text import digest_of
from covey_workers.gateway.ranking import Document, Index
from covey_workers.memo import Memo
from covey_workers.remote.catalogues import Catalogues, Listed, Seen, Troubled, tools_of
from covey_workers.remote.troubles import Unusable
from covey_workers.stretch import Stretch
from covey_workers.tools.protocol import Tool


class Shelf:
    def __init__(self, tools: Sequence[Tool]) -> None:
        self.tools = tools
        self._index = Index(map(_document, tools))
        self._by_name = {tool.definition.name: tool for tool in tools}

    def search(self, query: str) -> Iterator[Tool]:
        """The best first, and before those the one whose name it is."""
        if named := self._by_name.get(query):
            yield named
        yield from (tool for position in self._index.search(query) if (tool := self.tools[position]) is not named)


def revision_of(tool: Tool) -> str:
    shown = tool.definition
    return digest_of(json.dumps([shown.name, shown.description, shown.parameters_json_schema], sort_keys=True))[:12]


class Directory:
    def __init__(
        self, own: Mapping[str, Tool], broken: Mapping[str, str], catalogues: Catalogues, shelves: Memo[Shelf]
    ) -> None:
        """`own` has the Python tools, and `broken` the plugins that did not give all of theirs."""
        self.broken = broken
        self._own = own
        self._catalogues = catalogues
        self._shelves = shelves

    async def look(self, stretch: Stretch, source: str, *, hurried: bool = False) -> Seen:
        return await self._catalogues.look(stretch, source, validating=True, hurried=hurried)

    async def find(self, stretch: Stretch, name: str, *, hurried: bool = False) -> Tool | Troubled | Unusable | None:
        """Only the tool's own source is asked."""
        if name in self._own:
            return self._own[name]
        if (source := source_of(stretch.agent, name)) is None:
            return next((Unusable(why) for each, why in self.broken.items() if name.startswith(prefix_of(each))), None)
        await stretch.recorder.commit_notes()
        seen = await self.look(stretch, source, hurried=hurried)
        return tools_of(seen, validating=True).get(name) if isinstance(seen, Listed) else seen

    async def survey(self, stretch: Stretch) -> tuple[Shelf, dict[str, Troubled | Unusable]]:
        """The tools that can be had now, and the sources that gave none."""
        names = list(stretch.agent.sources)
        seen = await asyncio.gather(*(self.look(stretch, name, hurried=True) for name in names))
        listed, own = tuple(each for each in seen if isinstance(each, Listed)), tuple(self._own.values())

        async def shelve() -> Shelf:
            tools = [*own, *(tool for each in listed for tool in tools_of(each, validating=True).values())]
            return await asyncio.to_thread(Shelf, tools)

        absent = {name: each for name, each in zip(names, seen, strict=True) if not isinstance(each, Listed)}
        return await self._shelves.get(cast(Hashable, (own, listed)), shelve), absent


def source_of(agent: Definition, tool: str) -> str | None:
    return next((source for source in agent.sources if tool.startswith(prefix_of(source))), None)


def _document(tool: Tool) -> Document:
    shown = tool.definition
    parameters = shown.parameters_json_schema.get("properties")
    return Document(
        tool.full_name, shown.description or "", " ".join(parameters) if isinstance(parameters, dict) else ""
    )
