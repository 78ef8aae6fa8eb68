"""Embedded mode's data folder."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from covey.address import ADDRESS_FILE, Address, folder_lock
from covey.errors import ConfigError
from covey.keys import new_api_key, new_secret_key
from covey.settings import Settings


def try_to_own(data_dir: Path, patience: float = 0) -> FileLock | None:
    """The folder's lock, unless another process has it."""
    try:
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        (lock := folder_lock(data_dir)).acquire(timeout=patience)
        (data_dir / ADDRESS_FILE).unlink(missing_ok=True)
        if not (data_dir / "covey.db").exists():
            (data_dir / "covey.db").touch(0o600)  # SQLite gives its log the same mode.
            if {path.name for path in data_dir.iterdir()} <= {"covey.db", "server.lock"}:
                data_dir.chmod(0o700)
                (data_dir / ".gitignore").write_text("*\n")
    except Timeout:
        return None
    except OSError as error:
        raise ConfigError(f"Cannot use {data_dir} as the data folder (COVEY_DATA_DIR): {error.strerror}.") from None
    return lock


def with_keys(settings: Settings) -> Settings:
    """Fill in the keys that the environment does not give, from files that are written once. Needs the lock."""
    keys = {}
    for name, generate in (("api_key", new_api_key), ("secret_key", new_secret_key)):
        if getattr(settings, name) is None:
            if not (path := settings.data_dir / name).exists():
                _write_private(path, generate() + "\n")
            keys[name] = path.read_text().strip()
    return settings.model_copy(update=keys)


@contextmanager
def published(data_dir: Path, address: Address) -> Iterator[None]:
    _write_private(data_dir / ADDRESS_FILE, json.dumps(address._asdict()))
    try:
        yield
    finally:
        (data_dir / ADDRESS_FILE).unlink(missing_ok=True)


def _write_private(path: Path, text: str) -> None:
    draft = path.with_suffix(".tmp")
    with open(draft, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
