"""Where a client finds the API."""

import json
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from covey.errors import ConfigError, Unreachable
from covey.settings import load_settings

ADDRESS_FILE = "server.json"


class Address(NamedTuple):
    url: str
    api_key: str
    temporary: bool = False


def find_address(url: str | None, api_key: str | None) -> Address:
    if url is None or api_key is None:
        settings = load_settings()
        url, api_key = url or settings.url, api_key or settings.api_key
        # The embedded server's key goes to that server only.
        if (embedded := embedded_address(settings.data_dir)) and (url or embedded.url).rstrip("/") == embedded.url:
            return Address(embedded.url, api_key or embedded.api_key)
    if url is None:
        raise Unreachable("No Covey server was found. Set COVEY_URL, or start `covey serve` in this folder.")
    if api_key is None:
        raise ConfigError(f"Set COVEY_API_KEY to the key of the API at {url}.")
    return Address(url.rstrip("/"), api_key)


def folder_lock(data_dir: Path) -> FileLock:
    """Whoever holds this is the folder's server. The system releases it when that process dies."""
    return FileLock(data_dir / "server.lock", mode=0o600, thread_local=False)


def embedded_address(data_dir: Path) -> Address | None:
    """The live server's address. A dead one's is ignored, since its port may be another program's by now."""
    try:
        address = Address(**json.loads((data_dir / ADDRESS_FILE).read_bytes()))
        with folder_lock(data_dir).acquire(blocking=False):
            return None
    except Timeout:
        return address
    except (OSError, ValueError):
        return None
