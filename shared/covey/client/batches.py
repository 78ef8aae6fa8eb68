"""Batches."""

import secrets
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping, Sequence
from contextlib import aclosing
from decimal import Decimal
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO, TypedDict, Unpack

import httpx2

from covey.client.duality import iteration, operation
from covey.client.exchange import Exchange, Outage, Upload, given, key_of, segment
from covey.client.runs import Settings
from covey.errors import ApiError, Unreachable, invalid
from covey.types import Page
from covey.types.batches import Batch, BatchResult

Rows = str | PathLike[str] | Iterable[str | Mapping[str, Any]]

FORMATS = ("jsonl", "csv", "xlsx")


class BatchOptions(Settings, total=False):
    """The optional fields of `POST /v1/batches`."""

    template: str | None
    id_column: str | None
    sheet: str | None
    encoding: str | None
    guess_encoding: bool | None
    name: str | None
    row_budget_usd: Decimal | str | float | None
    max_concurrency: int | None
    limit: int | None
    reattach: bool | None
    idempotency_key: str | None


class RetryOptions(TypedDict, total=False):
    ids: Sequence[str] | None
    fresh: bool | None
    template: str | None
    agent: str | None
    model: str | None
    output_schema: dict[str, Any] | None
    timeout: float | str | None
    max_turns: int | None
    row_budget_usd: Decimal | str | float | None


def _path(batch_id: str, rest: str = "") -> str:
    return f"/v1/batches/{segment(batch_id)}{rest}"


def format_of(path: Path, format: str | None = None) -> str:
    if (format := format or path.suffix[1:].lower()) not in FORMATS:
        raise invalid(f"{path}: name it *.jsonl, *.csv or *.xlsx, or give one of these as the format.")
    return format


class BatchOperations(Exchange):
    @operation
    async def submit_batch(
        self, rows: Rows, *, confirm: Callable[[str], object] | None = None, **options: Unpack[BatchOptions]
    ) -> Batch:
        """Start a batch from the path of a file or folder, from prompts, or from rows that are dicts.

        If a file's encoding is a guess, `confirm` is shown it before anything starts. It refuses by raising.
        """
        from covey.client.packing import pack

        body = given(options)
        key = key_of(body)
        source = Path(rows) if isinstance(rows, str | PathLike) else rows
        if (
            isinstance(source, list | tuple)
            and all(isinstance(row, str) for row in source)
            and sum(map(len, source)) < 2**21
        ):
            return await self._call(Batch, "POST", "/v1/batches", {**body, "inputs": source}, key)
        name, file = await self._blocking(lambda: pack(source))
        with file:
            try:
                strict = {**body, "guess_encoding": False} if confirm else body
                return await self._call(Batch, "POST", "/v1/batches", Upload(name, file, strict), key)
            except ApiError as refusal:
                if not confirm or refusal.code != "guessed_encoding":
                    raise
                confirm(refusal.detail)
            return await self._call(Batch, "POST", "/v1/batches", Upload(name, file, body), key)

    @operation
    async def batch(self, batch_id: str) -> Batch:
        return await self._call(Batch, "GET", _path(batch_id))

    @operation
    async def wait_batch(self, batch_id: str, timeout: float | None = None) -> Batch:
        """The batch once it has ended or needs a person, or as it stands after `timeout` seconds."""
        return await self._until_settled(Batch, _path(batch_id), timeout)

    @operation
    async def batches(self, *, limit: int = 50, cursor: str | None = None) -> Page[Batch]:
        return await self._call(Page[Batch], "GET", "/v1/batches", limit=limit, cursor=cursor)

    @operation
    async def pause_batch(self, batch_id: str) -> Batch:
        return await self._call(Batch, "POST", _path(batch_id, "/pause"))

    @operation
    async def resume_batch(self, batch_id: str) -> Batch:
        return await self._call(Batch, "POST", _path(batch_id, "/resume"))

    @operation
    async def cancel_batch(self, batch_id: str) -> Batch:
        return await self._call(Batch, "POST", _path(batch_id, "/cancel"))

    @operation
    async def extend_batch(self, batch_id: str, limit: int | None = None) -> Batch:
        """Go on from a sample: to all rows, or to the first `limit`."""
        return await self._call(Batch, "PATCH", _path(batch_id), {"limit": limit})

    @operation
    async def set_batch_concurrency(self, batch_id: str, max_concurrency: int) -> Batch:
        return await self._call(Batch, "PATCH", _path(batch_id), {"max_concurrency": max_concurrency})

    @operation
    async def set_batch_budget(self, batch_id: str, usd: Decimal | str | float) -> Batch:
        return await self._call(Batch, "POST", _path(batch_id, "/budget"), {"budget_usd": usd})

    @operation
    async def retry_batch(self, batch_id: str, **options: Unpack[RetryOptions]) -> Batch:
        """The rows that did not succeed, or those in `ids`. Any other option starts them over."""
        return await self._call(Batch, "POST", _path(batch_id, "/retry"), given(options), once=True)

    @iteration
    async def results(self, batch_id: str, status: Sequence[str] | str = ()) -> AsyncGenerator[BatchResult, None]:
        """The rows in input order, as they stand. A broken stream is resumed with none skipped."""
        start, outage = 0, Outage(self)
        while True:
            try:
                request = self._request("GET", _path(batch_id, "/results"), {"status": status, "start": start})
                rest = b""
                async with aclosing(self._stream(request, self._chunks)) as chunks:
                    async for chunk in chunks:
                        *lines, rest = (rest + chunk).split(b"\n")
                        for result in map(BatchResult.model_validate_json, lines):
                            start, outage = result.index + 1, Outage(self)
                            yield result
                return
            except (httpx2.TransportError, ApiError, Unreachable) as error:
                await outage.endure(error)

    @operation
    async def export(
        self,
        batch_id: str,
        to: str | PathLike[str] | BinaryIO,
        *,
        format: str | None = None,
        status: Sequence[str] | str = (),
    ) -> None:
        """To an open file, or to a path in the format of its extension. A path is replaced only by a whole file."""
        if not isinstance(to, str | PathLike):
            return await self._download(batch_id, to, {"format": format or "jsonl", "status": status}, once=True)
        query = {"format": format_of(Path(to), format), "status": status}
        partial = Path(f"{to}.{secrets.token_hex(4)}.partial")
        try:
            with partial.open("wb") as file:
                await self._download(batch_id, file, query, once=False)
            partial.replace(to)
        finally:
            partial.unlink(missing_ok=True)
        return None

    async def _download(self, batch_id: str, file: BinaryIO, query: dict[str, Any], *, once: bool) -> None:
        outage = Outage(self)
        while True:
            try:
                request = self._request("GET", _path(batch_id, "/results"), query)
                async with aclosing(self._stream(request, self._chunks)) as chunks:
                    async for chunk in chunks:
                        file.write(chunk)
                return
            except (httpx2.TransportError, ApiError, Unreachable) as error:
                await outage.endure(error, once=once)
                file.truncate(file.seek(0))
