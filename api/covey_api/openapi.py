"""Completes the OpenAPI document with what FastAPI cannot see: the key, the errors, and the bodies that we parse."""

from functools import cache
from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel, Field


class Problem(BaseModel):
    """RFC 9457."""

    type: str
    title: str
    status: int
    code: str = Field(description="Stable, unlike `detail`.")
    detail: str


_PROBLEM = {"content": {"application/problem+json": {"schema": {"$ref": "#/components/schemas/Problem"}}}}
_ERRORS = {"4XX": {"description": "Refused", **_PROBLEM}, "5XX": {"description": "Failed", **_PROBLEM}}


def complete(app: FastAPI) -> None:
    generate = app.openapi
    app.openapi = cache(lambda: _completed(generate()))  # type: ignore[method-assign]


def _completed(document: dict[str, Any]) -> dict[str, Any]:
    components = document["components"]
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    schemas = components["schemas"]
    schemas["Problem"] = Problem.model_json_schema()
    del schemas["HTTPValidationError"], schemas["ValidationError"]
    for path, operations in document["paths"].items():
        for operation in operations.values():
            operation["responses"].pop("422", None)
            operation["responses"] |= _ERRORS
            if path not in ("/healthz", "/readyz"):
                operation["security"] = [{"key": []}]
            for form in operation.get("requestBody", {}).get("content", {}).values():
                for name, schema in form["schema"].pop("$defs", {}).items():
                    schemas.setdefault(name, schema)
    return document
