"""Makes a batch, or finds the one that the same request has made."""

import asyncio
from contextlib import suppress

from covey.admission import idempotency_of
from covey.errors import ApiError
from covey.money import to_nanos
from covey.store.batches import controls, intake, retries
from covey.store.batches.plans import Plan, read_plan
from covey.store.batches.state import Phase
from covey.store.database import Duplicate, Record, Unavailable
from covey.types.batches import MAX_ROWS, BatchRequest
from covey_api.access import Caller
from covey_api.batches.planning import make_plan, row_request
from covey_api.batches.sources import Source
from covey_api.services import Services

_SMALL_SAMPLE = 50
"""A sample with up to this many answers is given up, and paid for again, when the command changes."""


async def create_batch(
    services: Services, caller: Caller, request: BatchRequest, source: Source, key: str | None
) -> str:
    store, asked = services.store, row_request(request, source.template)
    labelled, budgeted = source.id_position is not None, request.budget_usd is not None
    plan = await make_plan(services, caller, asked, source.columns, labelled=labelled, budgeted=budgeted)
    idempotency = idempotency_of(key, request.model_copy(update={"inputs": None}), source.digest)
    fingerprint = plan.fingerprint(source.digest)
    cap = None if request.budget_usd is None else to_nanos(request.budget_usd)

    async def existing() -> str | None:
        if idempotency and (batch_id := await intake.find_by_key(store, caller.tenant, idempotency)):
            return batch_id
        earlier = await intake.find_by_content(store, caller.tenant, fingerprint) if request.reattach else None
        if earlier is None:
            return None
        if not await _is_continued(services, earlier, plan, request.limit):
            await controls.cancel(store, earlier["id"])
            await intake.forget_fingerprint(store, earlier["id"])
            return None
        await _reattach(services, earlier, request, plan, cap)
        return str(earlier["id"])

    if found := await existing():
        return found
    launch = intake.Launch(request.limit, request.max_concurrency, cap, idempotency, fingerprint, not request.reattach)
    try:
        return await _load(services, caller, request, plan, source, launch)
    except Duplicate:  # An equal request got there first.
        if found := await existing():
            return found
        raise Unavailable("An equal batch was being made.") from None


async def _load(
    services: Services, caller: Caller, request: BatchRequest, plan: Plan, source: Source, launch: intake.Launch
) -> str:
    store, chunks = services.store, source.chunks(caller.tenant, request.user)
    batch_id = await intake.begin(store, caller.tenant, request.name, source.digest, plan)
    try:
        chunk = await asyncio.to_thread(next, chunks, None)
        while chunk:
            both = intake.add_rows(store, batch_id, chunk), asyncio.to_thread(next, chunks, None)
            stored, following = await asyncio.gather(*both, return_exceptions=True)
            if isinstance(error := stored or following, BaseException):
                raise error
            chunk = following  # type: ignore[assignment]
        services.backend.attend_to(batch_id)
        await intake.start(store, batch_id, launch)
    except Exception:
        with suppress(Unavailable):  # Housekeeping does it then.
            await intake.discard(store, batch_id)
        raise
    return batch_id


async def _is_continued(services: Services, earlier: Record, plan: Plan, limit: int | None) -> bool:
    """False if a new batch should take its place: it cannot go on as asked, and has few answers to lose."""
    old = await read_plan(services.store.fetch, earlier["plan"])
    if earlier["phase"] == Phase.CANCELLED:
        cause = "was cancelled. Retry it to run the rows that are left"
    elif old.fingerprint("") != plan.fingerprint(""):
        cause = "has been retried with other settings since. Give those, or resume it"
    elif old.agent_digest != plan.agent_digest:
        cause = "began with another covey.toml. Resume it as it began, or retry it `fresh`"
    elif limit and limit < earlier["total"]:
        cause = f"has gone on to {earlier['total']:,} of them, past this limit. Resume it"
    else:
        return True
    sample = earlier["total"] < earlier["size"] and earlier["succeeded"] <= _SMALL_SAMPLE
    if sample or not (earlier["succeeded"] or earlier["later_fingerprint"]):
        return False
    advice = "or start over without `reattach` (--new)."
    raise ApiError(409, "batch_differs", f"{earlier['id']} has results for these rows, and {cause}, {advice}")


async def _reattach(services: Services, earlier: Record, request: BatchRequest, plan: Plan, cap: int | None) -> None:
    store, batch_id = services.store, earlier["id"]
    services.backend.attend_to(batch_id)
    if cap not in (None, earlier["asked_cap"]):  # The same command again must not undo a top-up.
        await controls.set_cap(store, earlier["tenant"], batch_id, int(cap or 0))
    await controls.resubmit(store, batch_id, plan, cap)
    await controls.resize(store, batch_id, limit=request.limit or MAX_ROWS, width=request.max_concurrency)
    await retries.resume(store, batch_id)
