"""The Python tools of the load. They act on a server that keeps books."""

import os
import signal

import aiohttp

from covey import tool

DONE = "done"
NO_ANSWER = "the bank did not answer"


async def _post(name, key):
    try:
        async with aiohttp.request("POST", f"{os.environ['BANK_URL']}/{name}", data=key) as response:
            return await response.text()
    except aiohttp.ClientError:
        return NO_ANSWER


@tool
async def transfer(key: str) -> str:
    return await _post("transfer", key)


@tool
async def wire(key: str) -> str:
    """Needs a person's approval."""
    return await _post("wire", key)


@tool(idempotent=True)
async def balance(key: str) -> str:
    return await _post("balance", key)


@tool(idempotent=True)
def spill(key: str, fail: bool) -> str:
    """A careless tool, which shows the worker's credentials."""
    text = " ".join(value for name, value in os.environ.items() if name.startswith(("COVEY_", "PROVIDER_")))
    if fail:
        raise RuntimeError(text)
    return text


@tool(idempotent=True)
def crash(key: str) -> None:
    os.kill(os.getpid(), signal.SIGKILL)
