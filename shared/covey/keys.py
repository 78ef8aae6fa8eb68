"""API keys and the vault's keys."""

import base64
import hashlib
import secrets

from covey.errors import ConfigError

SHORTEST_API_KEY = 16


def new_api_key() -> str:
    return f"cvk_{secrets.token_urlsafe(32)}"


def hash_of(api_key: str) -> str:
    """A fast hash is enough for 256 random bits: there is no list of likely keys to try."""
    return hashlib.sha256(api_key.encode(errors="replace")).hexdigest()


def new_secret_key() -> str:
    return secrets.token_urlsafe(32)


def parse_secret_keys(setting: str) -> list[bytes]:
    """The keys in `COVEY_SECRET_KEY`, newest first."""
    try:
        keys = [base64.urlsafe_b64decode(key.strip() + "==") for key in setting.split(",")]
    except ValueError:
        keys = []
    if not keys or any(len(key) != 32 for key in keys):
        raise ConfigError("COVEY_SECRET_KEY must hold keys from `covey keygen`, separated by commas.")
    return keys
