"""Request and response bodies."""

from typing import Any, TypeVar

from fastapi import Request, Response
from pydantic import BaseModel, ValidationError

from covey import text
from covey.errors import ApiError, describe_problems, invalid

M = TypeVar("M", bound=BaseModel)

MAX_BODY_BYTES = 8 * 2**20


async def read_bytes(request: Request, limit: int = MAX_BODY_BYTES) -> bytes:
    too_large = ApiError(413, "body_too_large", f"The body must be at most {limit} bytes.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise too_large
    return bytes(body)


async def read_body(request: Request, model: type[M]) -> M:
    """Not FastAPI's own parsing, which bounds neither size nor nesting, and fails on a lone surrogate."""
    try:
        value = text.load(await read_bytes(request))
    except ValueError as error:
        raise ApiError(400, "invalid_json", f"The body is not usable JSON: {error}.") from None
    if not isinstance(value, dict):
        raise invalid("The body must be a JSON object.")
    try:
        return model.model_validate(value)
    except ValidationError as error:
        raise invalid(describe_problems(error.errors())) from None


def documented(model: type[BaseModel]) -> dict[str, Any]:
    """The OpenAPI text for a body that `read_body` parses."""
    schema = model.model_json_schema(ref_template="#/components/schemas/{model}")
    schema.pop("$defs", None)
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


def respond(model: BaseModel, status: int = 200) -> Response:
    return Response(model.model_dump_json(), status, media_type="application/json")
