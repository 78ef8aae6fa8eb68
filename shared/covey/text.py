"""Makes text from users, models and tools safe to store and to send on."""

import hashlib
import json
import re
from typing import Any

from pydantic_core import to_json

MAX_NESTING = 32

_SURROGATE = re.compile("[\ud800-\udfff]")


def scrub(value: Any) -> Any:
    """Replace lone surrogates, which UTF-8 cannot carry, with U+FFFD throughout a JSON-like value."""
    if isinstance(value, str):
        return value if value.isascii() else _SURROGATE.sub("\ufffd", value)
    if isinstance(value, dict):
        return {scrub(key) if isinstance(key, str) else key: scrub(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return [scrub(item) for item in value]
    return value


def dump(value: Any) -> str:
    """JSON for a text column. It escapes NUL, which PostgreSQL refuses."""
    return to_json(value, inf_nan_mode="null").decode()


def load(text: str | bytes) -> Any:
    """Parse untrusted JSON strictly. Raises `ValueError` with the cause."""
    too_deep = ValueError(f"nested more than {MAX_NESTING} levels deep")
    try:
        value = json.loads(text, parse_constant=_finite, parse_float=_finite)
    except RecursionError:
        raise too_deep from None
    level = [value]
    for _ in range(MAX_NESTING + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return scrub(value)
        level = [child for item in containers for child in (item.values() if isinstance(item, dict) else item)]
    raise too_deep


def _finite(literal: str) -> float:
    number = float(literal)
    if number - number != 0:
        raise ValueError(f"{literal[:30]} is not a finite number")
    return number


def head(data: bytes, size: int) -> str:
    """At most `size` bytes of UTF-8, with no character cut in two."""
    return data[:size].decode(errors="ignore")


def digest_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
