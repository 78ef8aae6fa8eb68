import asyncio

import pytest

from covey.errors import ConfigError
from covey.store import secrets
from covey.vault import Vault

OLD, NEW = b"o" * 32, b"n" * 32


async def test_of_racing_writers_one_wins(store):
    vault = Vault(store, [OLD])
    for expected in (None, "0"):
        won = await asyncio.gather(*(vault.compare_and_set("a", expected, str(n)) for n in range(5)))
        assert won.count(True) == 1
    assert await vault.compare_and_set("a", await vault.get("a"), None)
    assert await vault.get("a") is None
    assert await vault.compare_and_set("a", None, None)


async def test_a_value_moved_to_another_row_does_not_open(store):
    vault = Vault(store, [OLD])
    await vault.first("ana", "her token")
    await secrets.swap_secret(store, "bo", None, (await secrets.read_secret(store, "ana"))["sealed"], None)
    with pytest.raises(ConfigError, match="moved"):
        await vault.get("bo")


async def test_an_expired_value_is_gone_and_can_be_replaced(store):
    vault = Vault(store, [OLD])
    for name in "ab":
        await vault.compare_and_set(name, None, "brief", ttl=-1)
    assert (await vault.get("a"), await vault.first("a", "lasting")) == (None, "lasting")
    await secrets.purge_expired_secrets(store)
    assert [row["name"] for row in await secrets.read_secrets(store, "")] == ["a"]


async def test_reencrypting_loses_no_concurrent_write_and_frees_the_old_key(store):
    before, during, after = Vault(store, [OLD]), Vault(store, [NEW, OLD]), Vault(store, [NEW])
    names = [f"n{n}" for n in range(600)]
    await asyncio.gather(*(before.first(name, "first") for name in names))
    with pytest.raises(ConfigError, match="none of the keys"):
        await after.compare_and_set("n0", None, "would overwrite")

    async def rewrite(name):
        while not await during.compare_and_set(name, "first", "second"):
            pass

    await asyncio.gather(during.reencrypt(), *map(rewrite, names[::2]))
    assert await asyncio.gather(*map(after.get, names)) == ["second", "first"] * 300
    assert await during.reencrypt() == 0
