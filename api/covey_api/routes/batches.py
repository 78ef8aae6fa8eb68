import asyncio
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse

from covey.admission import require_fit_models
from covey.errors import invalid
from covey.fields import Label
from covey.money import to_nanos
from covey.store.batches import controls, retries, views
from covey.store.batches.plans import Plan
from covey.store.batches.results import read_outcomes
from covey.store.insights.batches import read_causes, read_rows
from covey.types import Page, RunStatus, TopUp
from covey.types.batches import MAX_ROWS, Batch, BatchChange, BatchRequest, BatchResult, BatchRetry
from covey.types.insights import Cause, RowGroup
from covey_api.access import caller_of
from covey_api.batches import creation, export, planning, sources
from covey_api.bodies import documented, is_upload, read_body, read_upload
from covey_api.queries import Cursor, Limit, WaitSeconds
from covey_api.services import services_of
from covey_api.tables import MEDIA_TYPES, XLSX_MAX_ROWS

router = APIRouter(prefix="/v1/batches", tags=["batches"])

MAX_UPLOAD_BYTES = 2**30
MAX_INPUTS_BYTES = 32 * 2**20
_NOT_TEXT = (
    *("max_turns", "max_concurrency", "limit", "reattach", "economy", "guess_encoding"),
    *("output_schema", "metadata", "files", "accounts"),
)


async def _find(request: Request, batch_id: str) -> Batch:
    services = services_of(request)
    return await views.get_batch(services.store, services.config, caller_of(request).tenant, batch_id)


async def _attended(request: Request, batch_id: str) -> Batch:
    batch = await _find(request, batch_id)
    services_of(request).backend.attend_to(batch.id)
    return batch


async def _settled(request: Request, batch_id: str, wait: float = 0) -> Batch:
    services = services_of(request)
    batch = await services.following.settled(batch_id, lambda: _find(request, batch_id), wait)
    await services.add_links(batch.waits, caller_of(request))
    return batch


async def _plan_of(request: Request, batch: Batch) -> Plan:
    return await views.read_plan_of(services_of(request).store, batch.id)


@router.post("", status_code=201, openapi_extra=documented(BatchRequest, upload=True))
async def create_batch(request: Request, wait: WaitSeconds = 0) -> Batch:
    services, caller, key = services_of(request), caller_of(request), request.headers.get("idempotency-key")
    if is_upload(request):
        async with read_upload(request, BatchRequest, MAX_UPLOAD_BYTES, *_NOT_TEXT) as (body, upload):
            source = await asyncio.to_thread(sources.from_file, upload.file, upload.filename or "", body)
            body.name = body.name or "".join(filter(str.isprintable, upload.filename or ""))[:255] or None
            batch_id = await creation.create_batch(services, caller, body, source, key)
    else:
        body = await read_body(request, BatchRequest, MAX_INPUTS_BYTES)
        source = await asyncio.to_thread(sources.from_inputs, body)
        batch_id = await creation.create_batch(services, caller, body, source, key)
    services.backend.attend_to(batch_id)
    return (await _settled(request, batch_id, wait)).model_copy(update={"guesses": source.guesses})


@router.get("")
async def list_batches(request: Request, limit: Limit = 50, cursor: Cursor = None) -> Page[Batch]:
    services = services_of(request)
    page = await views.list_batches(services.store, services.config, caller_of(request).tenant, limit, cursor)
    await services.add_links((wait for batch in page.data for wait in batch.waits), caller_of(request))
    return page


@router.get("/{batch_id}")
async def get_batch(request: Request, batch_id: str, wait: WaitSeconds = 0) -> Batch:
    if wait and services_of(request).backend.broker.only_jobs is not None:
        await _attended(request, batch_id)
    return await _settled(request, batch_id, wait)


@router.get("/{batch_id}/results", response_class=StreamingResponse)
async def get_results(
    request: Request,
    batch_id: str,
    format: Literal["jsonl", "csv", "xlsx"] = "jsonl",
    status: Annotated[list[RunStatus] | None, Query(description="Only these. May be repeated.")] = None,
    start: Annotated[int, Query(ge=0, le=MAX_ROWS, description="The first index")] = 0,
) -> Response:
    """Every row in input order, as it stands."""
    store, batch = services_of(request).store, await _find(request, batch_id)
    if format == "xlsx" and sum(n for kind, n in batch.counts.items() if kind in (status or RunStatus)) > XLSX_MAX_ROWS:
        raise invalid(f"format: a sheet holds only {XLSX_MAX_ROWS:,} rows. Use csv or jsonl.")
    plan, pages = await _plan_of(request, batch), read_outcomes(store, await views.read_state(store, batch.id), start)
    if status:
        pages = ([outcome for outcome in page if outcome.status in status] async for page in pages)
    content = export.as_lines(plan, pages) if format == "jsonl" else export.as_table(format, plan, pages)
    headers = {
        "Content-Disposition": f'attachment; filename="{batch.id}.{format}"',
        "X-Content-Type-Options": "nosniff",
    }
    return StreamingResponse(content, headers=headers, media_type=MEDIA_TYPES.get(format, "application/x-ndjson"))


@router.get("/{batch_id}/rows")
async def list_rows(
    request: Request,
    batch_id: str,
    only: RowGroup | None = None,
    error_code: Annotated[Label | None, Query(description="Implies `only=failed`")] = None,
    limit: Limit = 50,
    cursor: Annotated[int, Query(ge=0, le=MAX_ROWS, description="The first index")] = 0,
) -> Page[BatchResult]:
    """The results, a page at a time."""
    store, batch = services_of(request).store, await _find(request, batch_id)
    state, group = await views.read_state(store, batch.id), RowGroup.FAILED if error_code else only
    outcomes = await read_rows(store, state, group, error_code, cursor, limit + 1)
    data = list(map(BatchResult.model_validate, export.as_results(await _plan_of(request, batch), outcomes[:limit])))
    return Page(data=data, next_cursor=str(outcomes[limit].position) if len(outcomes) > limit else None)


@router.get("/{batch_id}/failures")
async def list_causes(request: Request, batch_id: str) -> Page[Cause]:
    """The rows that began and did not succeed, counted by error code."""
    return Page(data=await read_causes(services_of(request).store, (await _find(request, batch_id)).id))


@router.patch("/{batch_id}", openapi_extra=documented(BatchChange))
async def change_batch(request: Request, batch_id: str, wait: WaitSeconds = 0) -> Batch:
    body, batch = await read_body(request, BatchChange), await _attended(request, batch_id)
    limit = (body.limit or MAX_ROWS) if "limit" in body.model_fields_set else None
    if limit and limit < batch.total:
        raise invalid(f"limit: it can only grow, and is {batch.total} now. To stop early, pause or cancel the batch.")
    await controls.resize(services_of(request).store, batch.id, limit=limit, width=body.max_concurrency)
    return await _settled(request, batch_id, wait)


@router.post("/{batch_id}/pause")
async def pause_batch(request: Request, batch_id: str) -> Batch:
    """Rows that have begun go on to their end. No other row starts."""
    await controls.pause(services_of(request).store, (await _find(request, batch_id)).id)
    return await _settled(request, batch_id)


@router.post("/{batch_id}/resume")
async def resume_batch(request: Request, batch_id: str, wait: WaitSeconds = 0) -> Batch:
    await retries.resume(services_of(request).store, (await _attended(request, batch_id)).id)
    return await _settled(request, batch_id, wait)


@router.post("/{batch_id}/cancel")
async def cancel_batch(request: Request, batch_id: str) -> Batch:
    await controls.cancel(services_of(request).store, (await _find(request, batch_id)).id)
    return await _settled(request, batch_id)


@router.post("/{batch_id}/retry", openapi_extra=documented(BatchRetry))
async def retry_batch(request: Request, batch_id: str, wait: WaitSeconds = 0) -> Batch:
    services, body = services_of(request), await read_body(request, BatchRetry)
    batch = await _attended(request, batch_id)
    old, budgeted = await _plan_of(request, batch), batch.budget_usd is not None
    fresh = await planning.replan(services, caller_of(request), old, body, budgeted=budgeted)
    await retries.retry_rows(services.store, batch.id, body.ids, fresh, again=body.fresh)
    return await _settled(request, batch_id, wait)


@router.post("/{batch_id}/budget", openapi_extra=documented(TopUp))
async def set_batch_budget(request: Request, batch_id: str, wait: WaitSeconds = 0) -> Batch:
    services, tenant = services_of(request), caller_of(request).tenant
    body, batch = await read_body(request, TopUp), await _find(request, batch_id)
    require_fit_models(services.config, tenant, (await _plan_of(request, batch)).definition, budgeted=True)
    await controls.set_cap(services.store, tenant, batch.id, to_nanos(body.budget_usd))
    return await _settled(request, batch_id, wait)
