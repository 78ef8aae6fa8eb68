"""Named secrets, encrypted with AES-GCM and bound to their names.

A sealed value is a format byte, four bytes that identify the key, a nonce of twelve, and the ciphertext.
"""

import asyncio
import hashlib
import os
import time
from collections.abc import AsyncIterator, Sequence

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from covey.errors import ConfigError
from covey.store import Store, secrets
from covey.store.database import Record


class Vault:
    def __init__(self, store: Store, keys: Sequence[bytes]) -> None:
        """The first key seals. All of them open."""
        self._store = store
        self._ciphers = {b"\x01" + hashlib.sha256(b"covey key id" + key).digest()[:4]: AESGCM(key) for key in keys}
        self._newest = next(iter(self._ciphers))

    async def get(self, name: str) -> str | None:
        return self._value(await secrets.read_secret(self._store, name))

    async def compare_and_set(
        self, name: str, expected: str | None, value: str | None, ttl: float | None = None
    ) -> bool:
        """None stands for no value."""
        row = await secrets.read_secret(self._store, name)
        if self._value(row) != expected:
            return False
        if row is None and value is None:
            return True
        new = None if value is None else self._seal(name, value)
        return await secrets.swap_secret(
            self._store, name, row["sealed"] if row else None, new, ttl and time.time() + ttl
        )

    async def first(self, name: str, value: str) -> str:
        """Keep `value` unless there is one already, and return whichever is kept."""
        while (kept := await self.get(name)) is None:
            await self.compare_and_set(name, None, value)
        return kept

    async def reencrypt(self) -> int:
        """Seal everything with the newest key, while others go on using the vault. Returns how many changed."""
        return sum([sum(await asyncio.gather(*map(self._reseal, rows))) async for rows in self._pages()])

    async def discard_unreadable(self) -> int:
        """Delete what none of the keys opens, as after a key was lost. Returns how many."""
        count = 0
        async for rows in self._pages():
            lost = [row for row in rows if row["sealed"][:5] not in self._ciphers]
            swaps = (secrets.swap_secret(self._store, row["name"], row["sealed"], None, None) for row in lost)
            count += sum(await asyncio.gather(*swaps))
        return count

    async def _pages(self) -> AsyncIterator[Sequence[Record]]:
        after = ""
        while rows := await secrets.read_secrets(self._store, after):
            yield rows
            after = rows[-1]["name"]

    async def _reseal(self, row: Record | None) -> bool:
        while (
            row is not None and not row["sealed"].startswith(self._newest) and (value := self._value(row)) is not None
        ):
            name = row["name"]
            if await secrets.swap_secret(self._store, name, row["sealed"], self._seal(name, value), row["expires_at"]):
                return True
            row = await secrets.read_secret(self._store, name)
        return False

    def _seal(self, name: str, value: str) -> bytes:
        nonce = os.urandom(12)
        return self._newest + nonce + self._ciphers[self._newest].encrypt(nonce, value.encode(), name.encode())

    def _value(self, row: Record | None) -> str | None:
        # What cannot be opened is an error and never "no value", which would be overwritten.
        if row is None or (row["expires_at"] or float("inf")) <= time.time():
            return None
        sealed = row["sealed"]
        try:
            return self._ciphers[sealed[:5]].decrypt(sealed[5:17], sealed[17:], row["name"].encode()).decode()
        except KeyError:
            advice = "Add its key, or if that is lost, run `covey reencrypt --discard-unreadable`."
            raise ConfigError(
                f"The vault holds a secret that none of the keys in COVEY_SECRET_KEY opens. {advice}"
            ) from None
        except InvalidTag:
            raise ConfigError("A secret in the vault has been altered, or moved from another row.") from None
