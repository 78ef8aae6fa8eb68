import asyncio
from typing import Any, Literal

from fastapi import Request, Response
from pydantic import BaseModel

from covey.client.exchange import Upload
from covey.templates import Template
from covey.types.batches import Batch, BatchStatus
from covey_api.bodies import read_upload
from covey_api.inside import path_of
from covey_api.pages.dashboard.forms import back, idempotency_key, picked
from covey_api.pages.dashboard.rendering import redirect
from covey_api.pages.dashboard.visits import new_router, visit_of
from covey_api.routes.batches import MAX_UPLOAD_BYTES

router = new_router()

_SETTINGS = (
    *("template", "agent", "user", "name", "budget_usd", "limit", "max_concurrency", "economy"),
    *("id_column", "sheet", "encoding"),
)
_INPUT_COLUMNS, _OUTPUT_COLUMNS = 2, 4


class _AnyFields(BaseModel, extra="allow"):
    """The API judges them."""


def _columns_in_prompt(batch: Batch) -> list[str]:
    positions = Template(batch.template, batch.columns).positions.values()
    return [batch.columns[position] for position in dict.fromkeys(positions)][:_INPUT_COLUMNS]


@router.get("/batches")
async def list_batches(request: Request) -> Response:
    visit = await visit_of(request)
    return await visit.page(
        "batches.html", refresh=3, batches=await visit.api.batches(limit=25, cursor=visit.query("cursor"))
    )


@router.get("/batches/new")
async def show_form(request: Request) -> Response:
    visit = await visit_of(request)
    return await visit.page("new_batch.html", agents=await visit.api.agents())


@router.post("/batches")
async def start_batch(request: Request) -> Response:
    visit = await visit_of(request)
    visit.api.caller.require_full_scope()  # Before a gigabyte is read.
    async with read_upload(request, _AnyFields, MAX_UPLOAD_BYTES) as (sent, file):
        visit.check(form := {name: value.replace("\r\n", "\n") for name, value in sent})
        fields = {**picked(form, *_SETTINGS), "guess_encoding": "guess_encoding" in form}
        upload = Upload(file.filename or "upload", file.file, fields)
        batch = await visit.api.post(Batch, "/v1/batches", upload, idempotency_key(form))
    return redirect(f"/batches/{batch.id}")


@router.get("/batches/{batch_id}")
async def show_batch(request: Request, batch_id: str) -> Response:
    visit = await visit_of(request)
    batch, wanted = await visit.api.batch(batch_id), picked(request.query_params, "only", "error_code", "cursor")
    causes, rows = await asyncio.gather(visit.api.batch_failures(batch.id), visit.api.batch_rows(batch.id, **wanted))
    # Answers that are small objects get a column for each key.
    outputs = [row.output for row in rows.data if row.output is not None]
    keys = list(dict.fromkeys(key for output in outputs if isinstance(output, dict) for key in output))
    tabular = len(keys) <= _OUTPUT_COLUMNS and all(isinstance(output, dict) for output in outputs)
    refresh = None if batch.finished_at else 1 if batch.status is BatchStatus.RUNNING else 3
    table = {"rows": rows, "shown": _columns_in_prompt(batch), "keys": keys * tabular}
    return await visit.page("batch.html", refresh=refresh, batch=batch, causes=causes, **table)


@router.get("/batches/{batch_id}/results")
async def download_results(request: Request, batch_id: str) -> Response:
    return (await visit_of(request)).download(path_of("batches", batch_id, "results"))


@router.post("/batches/{batch_id}/{action}")
async def control_batch(
    request: Request, batch_id: str, action: Literal["pause", "resume", "cancel", "retry", "budget", "extend"]
) -> Response:
    form = await (visit := await visit_of(request)).form()
    body: dict[str, Any] = picked(form, "budget_usd")
    if action == "retry":
        body = {"ids": form.getlist("ids") or None, "fresh": "fresh" in form}
    if action == "extend":
        await visit.api.extend_batch(batch_id)
    else:
        await visit.api.act(path_of("batches", batch_id, action), body)
    return back(form, action)
