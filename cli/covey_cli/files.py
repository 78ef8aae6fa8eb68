"""Files that a command is given."""

import sys
from pathlib import Path
from typing import Any

from covey.errors import ConfigError


def read_text(path: Path | None) -> str:
    """With no path, standard input."""
    try:
        return path.read_text(encoding="utf-8-sig") if path else sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError(f"{path or 'Standard input'} is not UTF-8 text.") from None


def read_json(path: Path) -> Any:
    from covey.text import load

    try:
        return load(path.read_bytes())
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise ConfigError(f"{path} is not usable JSON: {error}.") from None
