"""Request and response bodies."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from fastapi import Request, Response
from pydantic import BaseModel, ValidationError
from starlette.datastructures import UploadFile
from starlette.types import Message

from covey import text
from covey.errors import ApiError, describe_problems, invalid

M = TypeVar("M", bound=BaseModel)

MAX_BODY_BYTES = 8 * 2**20


def _limited(request: Request, limit: int) -> Request:
    too_large, received = ApiError(413, "body_too_large", f"The body must be at most {limit} bytes."), 0
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        if (received := received + len(message.get("body", b""))) > limit:
            raise too_large
        return message

    return Request(request.scope, receive)


async def read_bytes(request: Request, limit: int = MAX_BODY_BYTES) -> bytes:
    return await _limited(request, limit).body()


async def read_body(request: Request, model: type[M], limit: int = MAX_BODY_BYTES) -> M:
    """Not FastAPI's own parsing, which bounds neither size nor nesting, and fails on a lone surrogate."""
    try:
        value = text.load(await read_bytes(request, limit) or "{}")
    except ValueError as error:
        raise ApiError(400, "invalid_json", f"The body is not usable JSON: {error}.") from None
    if not isinstance(value, dict):
        raise invalid("The body must be a JSON object.")
    return validated(model, value)


def validated(model: type[M], value: dict[str, Any]) -> M:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        raise invalid(describe_problems(error.errors())) from None


def is_upload(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith("multipart/form-data")


@asynccontextmanager
async def read_upload(
    request: Request, model: type[M], limit: int, *in_json: str
) -> AsyncIterator[tuple[M, UploadFile]]:
    """A form, whose `file` is streamed to a temporary file. The fields named `in_json` hold JSON, and the rest text."""
    async with _limited(request, limit + 2**20).form(max_files=1, max_fields=50, max_part_size=2**21) as form:
        fields: dict[str, Any] = dict(form)
        if not isinstance(upload := fields.pop("file", None), UploadFile):
            raise invalid("file: send it as a file in a multipart form, as with `curl -F file=@PATH`.")
        for name in fields.keys() & in_json:
            try:
                fields[name] = text.load(fields[name])
            except ValueError as error:
                raise invalid(f"{name}: not usable JSON: {error}.") from None
        yield validated(model, fields), upload


def documented(model: type[BaseModel], *, json: bool = True, upload: bool = False) -> dict[str, Any]:
    """The OpenAPI text for a body that this module parses."""
    schema = model.model_json_schema(ref_template="#/components/schemas/{model}")
    properties = {**schema["properties"], "file": {"type": "string", "format": "binary"}}
    with_file = {**schema, "properties": properties, "required": [*schema.get("required", ()), "file"]}
    forms = [("application/json", schema)] * json + [("multipart/form-data", with_file)] * upload
    return {"requestBody": {"required": True, "content": {kind: {"schema": form} for kind, form in forms}}}


def respond(model: BaseModel, status: int = 200) -> Response:
    return Response(model.model_dump_json(), status, media_type="application/json")
