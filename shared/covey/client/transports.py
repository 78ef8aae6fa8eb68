"""The two clients. They differ only in how they move bytes."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable
from functools import cached_property
from typing import Any, Self, TypeVar

import httpx2

from covey.client.batches import BatchOperations
from covey.client.connections import ConnectionOperations
from covey.client.duality import Blocking
from covey.client.insights import InsightOperations
from covey.client.runs import RunOperations
from covey.client.schedules import ScheduleOperations
from covey.client.sessions import SessionOperations
from covey.client.spending import SpendingOperations
from covey.client.tenants import TenantOperations
from covey.client.webhooks import WebhookOperations
from covey.http import concurrent_client, options_for

T = TypeVar("T")


class Operations(
    RunOperations,
    BatchOperations,
    SessionOperations,
    ScheduleOperations,
    WebhookOperations,
    ConnectionOperations,
    SpendingOperations,
    InsightOperations,
    TenantOperations,
):
    """What a client can do."""


class Client(Operations, Blocking):
    """Safe to share among threads."""

    @cached_property
    def _http(self) -> httpx2.Client:
        return httpx2.Client(limits=httpx2.Limits(max_connections=None), **options_for(self._first_url))

    async def _send(self, request: httpx2.Request) -> httpx2.Response:
        return self._http.send(request)

    async def _stream(
        self, request: httpx2.Request, read: Callable[[httpx2.Response], Any]
    ) -> AsyncGenerator[Any, None]:
        response = self._http.send(request, stream=True)
        try:
            if not response.is_success:
                response.read()
            for item in read(self._checked(response)):
                yield item
        finally:
            response.close()

    def _chunks(self, response: httpx2.Response) -> Any:
        return response.iter_bytes()

    async def _blocking(self, work: Callable[[], T]) -> T:
        return work()

    async def _sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(Operations):
    @cached_property
    def _http(self) -> httpx2.AsyncClient:
        return concurrent_client(**options_for(self._first_url))

    async def _send(self, request: httpx2.Request) -> httpx2.Response:
        return await self._http.send(request)

    async def _stream(
        self, request: httpx2.Request, read: Callable[[httpx2.Response], Any]
    ) -> AsyncGenerator[Any, None]:
        response = await self._http.send(request, stream=True)
        try:
            if not response.is_success:
                await response.aread()
            async for item in read(self._checked(response)):
                yield item
        finally:
            await response.aclose()

    def _chunks(self, response: httpx2.Response) -> Any:
        return response.aiter_bytes()

    async def _blocking(self, work: Callable[[], T]) -> T:
        return await asyncio.to_thread(work)

    async def _sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
