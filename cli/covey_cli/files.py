"""Files that a command is given."""

from pathlib import Path
from typing import Any

from covey.errors import ConfigError


def read_json(path: Path) -> Any:
    from covey.text import load

    try:
        return load(path.read_bytes())
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise ConfigError(f"{path} is not usable JSON: {error}.") from None
