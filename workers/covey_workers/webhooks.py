"""Sends the outbox's events. Each receiver has its own lane, so one that fails delays no other."""

import asyncio
import logging
import random
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import httpx2
from pydantic_core import from_json
from standardwebhooks import Webhook

from covey.backend import Backend
from covey.connections.links import Links, invitation_of
from covey.errors import ApiError, ConfigError
from covey.http import concurrent_client, options_for
from covey.redaction import describe, without_urls
from covey.store import deliveries, inbox, views
from covey.store.batches.views import get_batch
from covey.store.database import Record
from covey.text import digest_of, dump
from covey.types.webhooks import DeliveryAttempt

log = logging.getLogger(__name__)

_AT_ONCE = 32
_LONGEST_PAUSE = 6 * 3600


class Lane:
    def __init__(self, backend: Backend, name: str) -> None:
        self.nudge = asyncio.Event()
        self._backend, self._name, self._config = backend, name, backend.config.webhooks[name]
        self._url, key = self._config.resolved(name)
        self._signer = Webhook(key)
        self._sending: set[asyncio.Task[None]] = set()
        self._http: httpx2.AsyncClient | None = None
        if backend.settings.cluster and backend.config.takes_consent and not backend.public_url:
            raise ConfigError(f"webhooks.{name} sends connect links, so workers need COVEY_PUBLIC_URL.")

    async def send_due(self) -> None:
        if room := _AT_ONCE - len(self._sending):
            for row in await deliveries.claim_due(self._backend.store, self._name, room, self._config.timeout + 5):
                self._sending.add(task := asyncio.create_task(self._deliver(row)))
                task.add_done_callback(self._done)

    async def close(self) -> None:
        """The last events of a process that is stopping get a moment to leave."""
        with suppress(Exception):
            async with asyncio.timeout(2):
                await self.send_due()
                await asyncio.gather(*self._sending)
        if self._http:
            await self._http.aclose()

    def _done(self, task: asyncio.Task[None]) -> None:
        self._sending.discard(task)
        self.nudge.set()
        if not task.cancelled() and (error := task.exception()):
            log.warning("Could not send to the webhook %s: %s", self._name, describe(error))

    async def _deliver(self, row: Record) -> None:
        head = {
            "type": row["type"],
            "timestamp": datetime.fromtimestamp(row["created_at"], UTC),
            "tenant": row["tenant"],
        }
        retry_at = None
        try:
            attempt, asked_for = await self._post(row["id"], dump({**head, "data": await self._data(row)}))
        except ConfigError as error:  # Without the vault's key there is no link.
            attempt, asked_for = DeliveryAttempt(at=datetime.now(UTC), duration_s=0, error=describe(error)), 0
        if attempt.error and (pause := self._pause_after(row["failures"] + 1)) is not None:
            retry_at = time.time() + max(pause, min(asked_for, _LONGEST_PAUSE))
        await deliveries.log_attempt(self._backend.store, row, attempt, retry_at)

    def _pause_after(self, failures: int) -> float | None:
        """None once the pauses so far add up to `retry_for`."""
        pauses = [min(_LONGEST_PAUSE, 4.0 ** min(n, 10)) for n in range(failures)]
        return pauses[-1] * random.uniform(0.8, 1) if sum(pauses[:-1]) < self._config.retry_for else None

    async def _post(self, message_id: str, body: str) -> tuple[DeliveryAttempt, int]:
        """With the seconds of its `Retry-After`."""
        self._http = self._http or concurrent_client(timeout=None, **options_for(self._url))
        now, status, error, retry_after = datetime.now(UTC), None, None, ""
        headers = {
            "content-type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(message_id, now, body),
        }
        try:
            async with (
                asyncio.timeout(self._config.timeout),
                self._http.stream("POST", self._url, content=body, headers=headers) as response,
            ):
                status, retry_after = response.status_code, response.headers.get("retry-after", "")
                error = None if response.is_success else f"It answered {status}."
        except TimeoutError:
            error = f"No answer within {self._config.timeout:g} s."
        except Exception as failure:
            error = without_urls(describe(failure))
        seconds = round(time.time() - now.timestamp(), 3)
        attempt = DeliveryAttempt(at=now, duration_s=seconds, status_code=status, error=error)
        return attempt, int(retry_after[:9]) if retry_after.isdecimal() else 0

    async def _data(self, row: Record) -> dict[str, Any]:
        """What was stored with the event, and what is looked up now. A link is never stored."""
        data: dict[str, Any] = from_json(row["data"])
        store, tenant, subject = self._backend.store, row["tenant"], row["type"].partition(".")[0]
        with suppress(ApiError):  # It has been deleted.
            if subject == "run":
                data["run"] = await views.get_run(store, tenant, data["run_id"])
            elif subject == "batch":
                data["batch"] = await get_batch(store, self._backend.config, tenant, data["batch_id"])
        if data.get("kind") == "connection" and row["type"] != "wait.closed":
            links, wait = (
                Links(store, self._backend.vault, str(self._backend.public_url)),
                await inbox.read_wait(store, data["id"]),
            )
            link_id = data["id"]
            if subject == "connection" and wait and (seconds := wait["due_at"] - time.time()) > 0:
                # Its own link, since the run that happened to wait first may be replaced long before the user acts.
                link_id = await links.invite(invitation_of(wait), f"link_{digest_of(link_id)}", seconds)
            data["url"] = await links.url_of(link_id)
        return data
