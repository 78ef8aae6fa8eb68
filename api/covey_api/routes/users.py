import time

from fastapi import APIRouter, Request

from covey.fields import Label
from covey.store import trash
from covey.store.users import Belongings
from covey.types.tenants import DeletedUser
from covey_api.access import caller_of
from covey_api.services import services_of

router = APIRouter(prefix="/v1/users", tags=["users"])

_EMPTYING_SECONDS = 10


@router.delete("/{user:path}")
async def delete_user(request: Request, user: Label) -> DeletedUser:
    """Stop the user's work, and delete all that they have but their rows in the ledger. It is safe to repeat."""
    services, tenant = services_of(request), caller_of(request).tenant
    theirs = Belongings(services.store, tenant, user)
    # What starts runs goes first. Ending runs raises webhook events, so those go last.
    deleted = DeletedUser(
        user=user,
        schedules_in_config=await theirs.schedules_in_config(),
        schedules=await theirs.delete_schedules(),
        batches=await theirs.delete_batches(),
        sessions=await theirs.delete_sessions(),
        runs=await theirs.delete_runs(),
        files=await theirs.delete_files(),
        connections=await services.consent.forget_user(tenant, user),
    )
    await theirs.delete_deliveries()
    await theirs.blank_batched_requests()
    deadline = time.monotonic() + _EMPTYING_SECONDS  # Workers do the rest, if there are any.
    while time.monotonic() < deadline and await trash.empty_trash(services.store):
        pass
    return deleted.model_copy(update={"arcade_error": await services.consent.revoke_at_arcade(tenant, user)})
