from fastapi import APIRouter, Request, Response

from covey.fields import Name
from covey.store import Store, keys
from covey.types import Page
from covey.types.tenants import Identity, Key, KeyRequest, NewKey
from covey_api.access import caller_of
from covey_api.bodies import documented, read_body
from covey_api.queries import Cursor, Limit
from covey_api.services import services_of

router = APIRouter(prefix="/v1", tags=["keys"])


def _operators_store(request: Request) -> Store:
    caller_of(request).require_operator("manage keys")
    return services_of(request).store


@router.get("/me")
async def get_identity(request: Request) -> Identity:
    """What the key that was sent may do."""
    caller = caller_of(request)
    key_id = None if caller.operator else caller.key_id
    return Identity(tenant=caller.tenant, scope=caller.scope, operator=caller.operator, key_id=key_id)


@router.post("/keys", status_code=201, openapi_extra=documented(KeyRequest))
async def create_key(request: Request, response: Response) -> NewKey:
    """Operator only. The key cannot be shown again, so `Idempotency-Key` does not apply."""
    response.headers["Cache-Control"] = "no-store"
    return await keys.create_key(_operators_store(request), await read_body(request, KeyRequest))


@router.get("/keys")
async def list_keys(
    request: Request, tenant: Name | None = None, limit: Limit = 100, cursor: Cursor = None
) -> Page[Key]:
    """Operator only. Those of all tenants, newest first."""
    return await keys.list_keys(_operators_store(request), tenant, limit, cursor)


@router.delete("/keys/{key_id}")
async def revoke_key(request: Request, key_id: str) -> Key:
    """Operator only. Work that the key started goes on."""
    return await keys.revoke_key(_operators_store(request), key_id)
