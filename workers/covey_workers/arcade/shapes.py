"""What Arcade's routes for tools return, as far as Covey reads it."""

from typing import Any

from pydantic import BaseModel, Field

from covey.connections.arcade import Authorization


class Function(BaseModel):
    name: str = Field(min_length=1)
    description: str | None = None
    parameters: dict[str, Any] | None = None


class Item(BaseModel):
    function: Function


class ToolPage(BaseModel):
    items: list[Item] | None
    total_count: int | None = None


class Error(BaseModel):
    message: str
    additional_prompt_content: str | None = None


class Output(BaseModel):
    value: Any = None
    error: Error | None = None
    authorization: Authorization | None = None


class Execution(BaseModel):
    success: bool | None = None
    output: Output | None = None
