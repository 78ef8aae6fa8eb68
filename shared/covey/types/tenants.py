"""API keys and users, as the HTTP API takes and returns them."""

from datetime import datetime
from enum import StrEnum

from pydantic import Field

from covey.fields import Label, Name
from covey.types import Body, Model


class Scope(StrEnum):
    READ = "read"
    FULL = "full"


class KeyRequest(Body):
    tenant: Name
    scope: Scope = Scope.FULL
    name: Label | None = Field(default=None, description="What it is for.")


class Key(Model):
    id: str
    tenant: str
    scope: Scope
    name: str | None
    hint: str = Field(description="The key's last four characters.")
    created_at: datetime
    last_used_at: datetime | None = Field(description="To the minute.")
    revoked_at: datetime | None


class NewKey(Key):
    key: str = Field(repr=False, description="Shown this once. Covey keeps only its hash.")


class Identity(Model):
    tenant: str
    scope: Scope
    operator: bool
    key_id: str | None = Field(description="None for the operator's key.")


class DeletedUser(Model):
    """How many of each thing the user had."""

    user: str
    runs: int = Field(description="Those outside sessions and batches. Subagents are not counted.")
    sessions: int
    batches: int
    schedules: int
    files: int
    connections: int
    arcade_error: str | None = Field(default=None, description="Why their grants at Arcade were not all revoked.")
    schedules_in_config: list[str] = Field(description="They go on acting for the user until they leave covey.toml.")
