"""What a script is asked, and what it can answer."""

import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from aiohttp import web


@dataclass(frozen=True)
class Request:
    """A chat completion request."""

    body: dict[str, Any]
    headers: Mapping[str, str]
    received_at: float

    @property
    def messages(self) -> list[dict[str, Any]]:
        return list(self.body["messages"])

    @property
    def prompt(self) -> str:
        """The last user message. For a subagent, that is its task."""
        return _text(self.messages[self._prompt_index])

    @property
    def turn(self) -> int:
        """How many replies the model has given since the prompt."""
        return sum(message["role"] == "assistant" for message in self.messages[self._prompt_index :])

    @property
    def results(self) -> list[str]:
        """The tool results since the prompt."""
        return [_text(message) for message in self.messages[self._prompt_index :] if message["role"] == "tool"]

    @property
    def tools(self) -> list[str]:
        return [tool["function"]["name"] for tool in self.body.get("tools", ())]

    @property
    def _prompt_index(self) -> int:
        return max(index for index, message in enumerate(self.messages) if message["role"] == "user")


def _text(message: dict[str, Any]) -> str:
    content = message["content"]
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


@dataclass(frozen=True)
class Call:
    """A tool call. Arguments given as a string are sent as they are, valid or not."""

    name: str
    arguments: Mapping[str, Any] | str = field(default_factory=dict)

    @property
    def arguments_json(self) -> str:
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


@dataclass(frozen=True)
class Tokens:
    input: int
    """Cached tokens included."""
    output: int
    cache_read: int = 0


@dataclass(frozen=True)
class Reply:
    text: str | None = None
    calls: Sequence[Call] = ()
    tokens: Tokens | None = None
    """By default, one for every four bytes."""
    report_usage: bool = True
    finish_reason: str | None = None
    delay: float = 0


@dataclass(frozen=True)
class Failure:
    """An HTTP error with a body in OpenAI's form."""

    status: int
    message: str = "scripted failure"
    code: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)


Answer = str | Call | Sequence[Call] | Reply | Failure | web.StreamResponse
Script = Callable[[Request], Answer | Awaitable[Answer]]
