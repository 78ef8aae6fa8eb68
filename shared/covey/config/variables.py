"""`${VAR}` in config values."""

import os
import re
from typing import Any

from covey import redaction
from covey.errors import ConfigError


def looks_secret(name: str) -> bool:
    words = "key|token|secret|passw|credential|cookie|(?<![a-z])(auth|authorization|pat|pass|pwd)(?![a-z_])"
    return re.search(words, name, re.IGNORECASE) is not None


def expand(value: Any, key: str) -> Any:
    """Replace each `${VAR}` in a config value, at the moment that a process needs it."""
    if isinstance(value, dict):
        return {name: expand(item, f"{key}.{name}") for name, item in value.items()}
    if isinstance(value, list):
        return [expand(item, key) for item in value]
    if not isinstance(value, str):
        return value

    def read(match: re.Match[str]) -> str:
        if not (found := os.environ.get(match[1], "").strip()):
            raise ConfigError(f"{key} needs the environment variable {match[1]}, which is not set.")
        if looks_secret(f"{key.split('.', 2)[-1]} {match[1]}"):
            redaction.remember(found)
        return found

    return re.sub(r"\$\{(\w+)\}", read, value)
