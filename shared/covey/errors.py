"""Every exception that Covey raises on purpose."""

from collections.abc import Iterable, Mapping
from typing import Any


class CoveyError(Exception):
    """The root of Covey's exceptions. The message is one line, meant for a person."""


class ConfigError(CoveyError):
    """The settings, `covey.toml` or the code that it names cannot be used."""


class ToolError(CoveyError):
    """Raise this in a tool to give the model exactly this message as the call's error."""


class Unreachable(CoveyError):
    """The client got no answer from the API."""


class ApiError(CoveyError):
    """A refused request: the API sends it as an RFC 9457 problem, and the client raises it again."""

    def __init__(self, status: int, code: str, detail: str) -> None:
        super().__init__(status, code, detail)
        self.status = status
        self.code = code
        self.detail = detail

    def __str__(self) -> str:
        return self.detail


def not_found(kind: str, name: str) -> ApiError:
    return ApiError(404, "not_found", f"There is no {kind} {name[:100]!r}.")


def forbidden(detail: str, code: str) -> ApiError:
    return ApiError(403, code, detail)


def invalid(detail: str, code: str = "invalid_request") -> ApiError:
    return ApiError(422, code, detail)


def describe_problems(problems: Iterable[Mapping[str, Any]]) -> str:
    """Pydantic's validation errors as one line that names each field and quotes no value."""
    lines = []
    for problem in list(problems)[:10]:
        field = ".".join(str(part)[:100] for part in problem["loc"])
        cause = "unknown key" if problem["type"] == "extra_forbidden" else problem["msg"].removeprefix("Value error, ")
        lines.append(f"{field}: {cause}" if field else cause)
    return "; ".join(lines)
