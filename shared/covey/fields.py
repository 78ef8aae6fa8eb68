"""Field types that requests and `covey.toml` share."""

import re
from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_TERM = re.compile(r"(\d+(?:\.\d+)?) ?(ms|s|m|h|d) ?")
_CONTROL = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")


def _seconds(value: Any) -> Any:
    if isinstance(value, str) and len(value) < 50:
        if value and not _TERM.sub("", value):
            return sum(float(number) * _UNITS[unit] for number, unit in _TERM.findall(value))
        if re.fullmatch(r"-?\d+(\.\d+)?", value):
            return float(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError('expected seconds, or text such as "90s", "10m" or "1h30m"')
    return value


def _printable(value: str) -> str:
    if _CONTROL.search(value):
        raise ValueError("must not contain control characters")
    return value


def matches(names: Collection[str], patterns: Collection[str]) -> bool:
    return any(fnmatchcase(name, pattern) for name in names for pattern in patterns)


def prefix_of(source: str) -> str:
    """What the names of a source's tools begin with."""
    return source.removeprefix(ARCADE).replace("/", "__") + "__"


def is_url(text: str, *schemes: str) -> bool:
    try:
        parts = urlsplit(text)
        return parts.scheme in schemes and bool(parts.hostname) and parts.port != 0 and text.isprintable()
    except ValueError:  # Its message would quote a part of the URL, which may be a password.
        return False


Duration = Annotated[float, Field(gt=0, le=366 * 86400, allow_inf_nan=False), BeforeValidator(_seconds)]
Age = Annotated[float, Field(gt=0, le=100 * 366 * 86400, allow_inf_nan=False), BeforeValidator(_seconds)]
Goal = Annotated[str, Field(min_length=1, max_length=10_000)]
Label = Annotated[str, Field(min_length=1, max_length=255), AfterValidator(_printable)]
FAN_OUT, WEB_SEARCH = "fan_out", "web_search"
DEFAULT_ACCOUNT = "default"
ARCADE, PLUGIN = "arcade:", "plugin/"
# Each gives a source of tools, and a pattern for those that are allowed from it.
MCP_TOOLS = re.compile(r"mcp:(plugin/[\w-]+/[\w-]+|[\w-]+)(?:/(.+))?")
ARCADE_TOOLS = re.compile(r"(arcade:(?=[^/]{1,32}(?:/|$))[A-Za-z0-9]+(?:[_-][A-Za-z0-9]+)*)(?:/(.+))?")
PLUGIN_TOOLS = re.compile(r"(plugin/[\w-]+)(?:/([^/]+))?")
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$"
Name = Annotated[str, Field(pattern=NAME_PATTERN)]
Count = Annotated[int, Field(strict=True, ge=1, le=1_000_000)]
