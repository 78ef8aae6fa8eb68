"""The two clients. They differ only in how they move bytes."""

import asyncio
import time
from collections.abc import AsyncGenerator
from functools import cached_property
from typing import Self

import httpx2

from covey.client.duality import Blocking
from covey.client.operations import Operations
from covey.http import concurrent_client, options_for


class Client(Operations, Blocking):
    """Safe to share among threads."""

    @cached_property
    def _http(self) -> httpx2.Client:
        return httpx2.Client(limits=httpx2.Limits(max_connections=None), **options_for(self._first_url))

    async def _send(self, request: httpx2.Request) -> httpx2.Response:
        return self._http.send(request)

    async def _stream(self, request: httpx2.Request) -> AsyncGenerator[str, None]:
        response = self._http.send(request, stream=True)
        try:
            if not response.is_success:
                response.read()
            for event in httpx2.EventSource(self._checked(response), max_event_size=None):
                yield event.data
        finally:
            response.close()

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

    async def _stream(self, request: httpx2.Request) -> AsyncGenerator[str, None]:
        response = await self._http.send(request, stream=True)
        try:
            if not response.is_success:
                await response.aread()
            async for event in httpx2.EventSource(self._checked(response), max_event_size=None):
                yield event.data
        finally:
            await response.aclose()

    async def _sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
