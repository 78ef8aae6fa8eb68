"""One exchange with the API: where it is, what its errors mean, and when to try again."""

import json
import re
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Mapping
from datetime import date
from decimal import Decimal
from typing import Any, BinaryIO, NamedTuple, TypeVar
from urllib.parse import quote

import httpx2
from pydantic import BaseModel, ValidationError

from covey.address import Address, find_address
from covey.errors import ApiError, ConfigError, Unreachable
from covey.fields import NAME_PATTERN
from covey.settings import load_settings
from covey.text import scrub
from covey.types import Page, Run
from covey.types.batches import Batch

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

Job = TypeVar("Job", Run, Batch)

LONGEST_POLL = 60

_TIMEOUT = httpx2.Timeout(75, connect=5).as_dict()
_BULK_TIMEOUT = httpx2.Timeout(1800, connect=5).as_dict()


class Upload(NamedTuple):
    """A body that is sent as a multipart form."""

    name: str
    file: BinaryIO
    fields: dict[str, Any]


def segment(name: str) -> str:
    """One segment of a path, whatever the name holds."""
    return quote(name, safe="", errors="replace").replace(".", "%2E") or "%20"


def given(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def key_of(body: dict[str, Any]) -> str:
    """Takes the caller's key out of a body. There is always one, so that trying again cannot make a second thing."""
    key = body.pop("idempotency_key", None) or secrets.token_urlsafe(16)
    if not (key.isascii() and key.isprintable()):
        raise ApiError(422, "invalid_request", "idempotency_key: must be printable ASCII.")
    return key.strip()


class Exchange(ABC):
    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        tenant: str | None = None,
        retry_for: float = 30,
        locate: Callable[[], Address] | None = None,
    ) -> None:
        """
        Args:
            url: Default: `COVEY_URL`, else the embedded server that holds the data folder.
            api_key: Default: `COVEY_API_KEY`, else that embedded server's key.
            tenant: The tenant that the operator's key acts for. Default: `COVEY_TENANT`, unless `api_key` is given.
            retry_for: Seconds to go on trying when an API that has answered before stops answering.
            locate: Finds the API in place of `url` and `api_key`, at first and after each failure.
        """
        self._locate = locate or (lambda: find_address(url, api_key))
        self._address: Address | None = self._locate()
        self._first_url = self._address.url
        self._tenant = load_settings().tenant if tenant is None and api_key is None else tenant
        if self._tenant is not None and not re.fullmatch(NAME_PATTERN, self._tenant):
            raise ConfigError("A tenant's name has 1 to 64 letters, digits, dots, dashes and underscores.")
        self._retry_for = retry_for
        self._answered = False

    @abstractmethod
    async def _send(self, request: httpx2.Request) -> httpx2.Response: ...

    @abstractmethod
    def _stream(self, request: httpx2.Request, read: Callable[[httpx2.Response], Any]) -> AsyncGenerator[Any, None]:
        """What `read` makes of the response, item by item."""

    @abstractmethod
    def _chunks(self, response: httpx2.Response) -> Any: ...

    @abstractmethod
    async def _blocking(self, work: Callable[[], T]) -> T: ...

    @abstractmethod
    async def _sleep(self, seconds: float) -> None: ...

    def _request(
        self, method: str, path: str, query: dict[str, Any], body: Any = None, key: str | None = None
    ) -> httpx2.Request:
        address = self._address = self._address or self._locate()
        headers = {"Authorization": f"Bearer {address.api_key}", "Content-Type": "application/json"}
        if self._tenant:
            headers["Covey-Tenant"] = self._tenant
        content: dict[str, Any] = {}
        if isinstance(body, Upload):
            del headers["Content-Type"]
            fields = {
                k: scrub(v) if isinstance(v, str) else json.dumps(v, default=_plain).strip('"')
                for k, v in body.fields.items()
            }
            content = {"data": fields, "files": {"file": (scrub(body.name), body.file)}}
        elif body is not None:
            content = {"content": json.dumps(body, default=_plain).encode()}
        bulk = path.startswith(("/v1/batches", "/v1/files", "/v1/users")) and (
            method != "GET" or path.endswith("/results")
        )
        return httpx2.Request(
            method,
            address.url + path,
            params={k: _plain(v) if isinstance(v, date) else scrub(v) for k, v in query.items() if v is not None}
            or None,
            headers=headers | ({"Idempotency-Key": key} if key is not None else {}),
            extensions={"timeout": _BULK_TIMEOUT if bulk else _TIMEOUT},
            **content,
        )

    async def _fetch(
        self, method: str, path: str, body: Any = None, key: str | None = None, *, once: bool = False, **query: Any
    ) -> bytes:
        """Tried again on a failure to answer, unless `once`: then a repeat could have a second effect."""
        outage = Outage(self)
        while True:
            try:
                return self._checked(await self._send(self._request(method, path, query, body, key))).content
            except (httpx2.TransportError, ApiError, Unreachable) as error:
                await outage.endure(error, once=once)

    async def _call(self, model: type[M], method: str, path: str, *args: Any, **options: Any) -> M:
        content = await self._fetch(method, path, *args, **options)
        try:
            return model.model_validate_json(content)
        except ValidationError:
            raise Unreachable(f"The answer to {method} {path} is not from Covey. Check the URL.") from None

    async def _until_settled(self, model: type[Job], path: str, timeout: float | None) -> Job:
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while True:
            seconds = round(max(0, min(LONGEST_POLL, deadline - time.monotonic())), 3)
            job = await self._call(model, "GET", path, wait=seconds)
            if job.settled or time.monotonic() >= deadline:
                return job

    async def _all(self, page: type[Page[T]], path: str, **query: Any) -> list[T]:
        found: list[T] = []
        while True:
            found += (each := await self._call(page, "GET", path, **query)).data
            if not each.next_cursor:
                return found
            query["cursor"] = each.next_cursor

    def _checked(self, response: httpx2.Response) -> httpx2.Response:
        self._answered = True
        if response.is_success:
            return response
        try:
            problem = response.json()
            raise ApiError(response.status_code, problem["code"], problem["detail"])
        except (ValueError, KeyError, TypeError):
            raise ApiError(response.status_code, "http_error", f"The API answered {response.status_code}.") from None


class Outage:
    """Paces the tries of one operation while the API does not answer."""

    def __init__(self, client: Exchange) -> None:
        self._client = client
        self._began: float | None = None

    async def endure(self, error: Exception, *, once: bool = False) -> None:
        """Wait for the next try, or raise."""
        client = self._client
        if isinstance(error, ApiError) and error.status not in (502, 503, 504):
            raise error
        self._began = self._began or time.monotonic()
        lasted = time.monotonic() - self._began
        # An API that has never answered is more likely a wrong URL than a restart.
        if once or lasted >= min(client._retry_for, float("inf") if client._answered else 0.5):
            if isinstance(error, httpx2.TransportError) and client._address:
                where = httpx2.URL(client._address.url).copy_with(userinfo=b"")
                raise Unreachable(f"Cannot reach Covey at {where}: {str(error) or type(error).__name__}") from None
            raise error
        client._address = None
        await client._sleep(min(1, 0.05 + lasted))


def _plain(value: object) -> str:
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Decimal):
        return str(value)
    raise TypeError(f"{type(value).__name__} is not JSON")
