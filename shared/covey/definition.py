"""An agent as a run pins it: everything that shapes the loop, and no secret."""

import re
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StrictBool

from covey.fields import (
    ARCADE_TOOLS,
    MCP_TOOLS,
    PLUGIN,
    PLUGIN_TOOLS,
    WEB_SEARCH,
    Count,
    Duration,
    Goal,
    Label,
    matches,
)
from covey.text import digest_of

# A request, a person or a model may have written these.
_WRITABLE = ("goal", "output_schema", "accounts", "skipped_servers", "forbidden_tools")


class AgentFields(BaseModel):
    """What `covey.toml` says of an agent and a run pins."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    entry: Annotated[str, Field(pattern=r"^[\w.]+:[\w.]+$")] | None = None
    max_steps: Count = 10_000
    economy: bool = False
    finish_margin: Duration = 900
    model: Label | None = None
    instructions: str | None = None
    tools: list[str] = []
    gateway: StrictBool | Literal["auto"] = "auto"
    gateway_threshold: Count = 100
    models: list[str] = []
    subagents: list[str] = []
    forbidden_tools: list[str] = []
    approve: list[str] = []
    hooks: list[Annotated[str, Field(pattern=r"^([\w.]+(:[\w.]+)?|plugin/[\w-]+)$")]] = []
    goal: Goal | None = None
    judge_model: Label | None = None
    max_goal_checks: Count = 10
    compact: bool = True
    summary_model: Label | None = None
    output_schema: dict[str, Any] | None = None
    max_turns: Count = 50
    max_repairs: Annotated[int, Field(strict=True, ge=0, le=100)] = 2
    max_output_tokens: Count = 4096
    tool_timeout: Duration = 120
    max_tool_output_bytes: Annotated[int, Field(strict=True, ge=1024, le=16 * 2**20)] = 50_000
    max_depth: Annotated[int, Field(strict=True, ge=0, le=16)] = 2
    max_subagents: Count = 100
    max_searches: Annotated[int, Field(strict=True, ge=1, le=100)] = 5
    on_budget: Literal["wait", "fail"] = "wait"
    on_missing_connection: Literal["wait", "fail", "skip"] = "wait"
    on_server_error: Literal["fail", "skip"] = "fail"
    wait_timeout: Duration = 7 * 86_400


class Pinned(BaseModel):
    """Stored under the digest of its text."""

    @classmethod
    def from_text(cls, text: str) -> Self:
        """It keeps the digest that it was stored under, even if this release would write it otherwise."""
        pinned = cls.model_validate_json(text)
        vars(pinned)["json_text"] = text
        return pinned

    @cached_property
    def json_text(self) -> str:
        return self.model_dump_json()

    @cached_property
    def digest(self) -> str:
        return digest_of(self.json_text)


class Definition(AgentFields, Pinned):
    check_output: bool = True
    """False for a fork, which is shown its parent's schema and goal but does not answer to them."""
    skipped_servers: dict[str, str] = {}
    """Those that an ancestor went on without, and why."""
    accounts: dict[str, str] = {}
    """By server, those that the caller named or that an ancestor was bound to."""
    private: list[str] = []
    """The fields with text that is not from `covey.toml`, and must not outlast the run."""

    @cached_property
    def shared(self) -> "Definition":
        """Without the text of the private fields."""
        return define(self, **{n: Definition.model_fields[n].default for n in self.private}) if self.private else self

    @cached_property
    def sources(self) -> dict[str, list[str]]:
        """Each MCP server and Arcade toolkit among the tools, with the patterns of those that are allowed from it."""
        sources = self._patterns(MCP_TOOLS)
        for toolkit, patterns in self._patterns(ARCADE_TOOLS).items():
            sources.setdefault(toolkit.lower(), []).extend(patterns)
        return sources

    @cached_property
    def servers(self) -> list[str]:
        """The MCP servers among them that `covey.toml` itself declares."""
        return [name for name in self._patterns(MCP_TOOLS) if not name.startswith(PLUGIN)]

    @cached_property
    def plugin_tools(self) -> dict[str, list[str]]:
        return self._patterns(PLUGIN_TOOLS)

    def _patterns(self, form: re.Pattern[str]) -> dict[str, list[str]]:
        patterns: dict[str, list[str]] = {}
        for match in filter(None, map(form.fullmatch, self.tools)):
            patterns.setdefault(match[1], []).append(match[2] or "*")
        return patterns

    @property
    def searches(self) -> int:
        """The most that one model call may make. The provider runs them, so none can be refused or approved."""
        barred = matches([WEB_SEARCH], [*self.forbidden_tools, *self.approve])
        return self.max_searches if WEB_SEARCH in self.tools and not barred else 0

    def __hash__(self) -> int:
        return hash(self.digest)

    def changed(self, **changes: Any) -> "Definition":
        if not changes:
            return self
        values = {name: changes.get(name, getattr(self, name)) for name in _WRITABLE}
        private = [n for n, value in values.items() if value and (n in self.private or value != getattr(self, n))]
        return define(self, **changes, private=private)


def define(agent: AgentFields, **changes: Any) -> Definition:
    # Not `model_copy`, which would carry a cached digest over.
    fields = {name: value for name, value in vars(agent).items() if name in Definition.model_fields}
    return Definition.model_construct(**(fields | changes))
