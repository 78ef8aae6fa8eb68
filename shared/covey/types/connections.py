"""Connections and MCP servers."""

from datetime import datetime
from enum import StrEnum
from typing import Literal

from pydantic import Field, HttpUrl, StrictBool

from covey.fields import DEFAULT_ACCOUNT, Label, Name
from covey.types import Body, Model


class ServerStatus(StrEnum):
    UNKNOWN = "unknown"
    READY = "ready"
    AUTHORIZATION_REQUIRED = "authorization_required"
    ERROR = "error"


class ConnectionRequest(Body):
    server: Label
    user: Label | None = None
    account: Name = Field(default=DEFAULT_ACCOUNT, description="A name of your choice, for one of several.")
    return_url: HttpUrl | None = None
    switch_account: StrictBool = False


class ConnectLink(Model):
    id: str
    server: str
    user: str | None
    account: str
    url: str = Field(repr=False)
    expires_at: datetime


class Connection(Model):
    id: str
    server: str
    user: str | None
    account: str
    status: Literal["connected", "expired", "disconnected"]
    scopes: list[str] = Field(default_factory=list)
    identity: str | None = Field(default=None, description="Who the provider says is signed in.")
    workspace: str | None = None
    connected_at: datetime | None = None
    revoked: bool | None = Field(default=None, description="After a delete: whether the provider revoked the tokens.")


class ServerTool(Model):
    name: str
    server_name: str = Field(description="The server's own name for it, which allow-lists match.")
    description: str | None
    idempotent: bool


class Server(Model):
    name: str
    user: str | None
    status: ServerStatus = ServerStatus.UNKNOWN
    error: str | None = None
    checked_at: datetime | None = None
    tools: list[ServerTool] = Field(default_factory=list)
