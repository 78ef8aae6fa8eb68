"""API keys and users."""

from covey.client.duality import operation
from covey.client.exchange import Exchange, given, segment
from covey.errors import invalid
from covey.types import Page
from covey.types.tenants import DeletedUser, Identity, Key, NewKey


class TenantOperations(Exchange):
    @operation
    async def me(self) -> Identity:
        """This key's tenant and scope."""
        return await self._call(Identity, "GET", "/v1/me")

    @operation
    async def create_key(self, tenant: str, *, scope: str = "full", name: str | None = None) -> NewKey:
        """Operator only. `scope` is "full" or "read". The result's `key` is never shown again."""
        body = given({"tenant": tenant, "scope": scope, "name": name})
        return await self._call(NewKey, "POST", "/v1/keys", body, once=True)

    @operation
    async def keys(self, *, tenant: str | None = None, limit: int = 100, cursor: str | None = None) -> Page[Key]:
        """Operator only. Newest first."""
        return await self._call(Page[Key], "GET", "/v1/keys", tenant=tenant, limit=limit, cursor=cursor)

    @operation
    async def revoke_key(self, key_id: str) -> Key:
        """Operator only."""
        return await self._call(Key, "DELETE", f"/v1/keys/{segment(key_id)}")

    @operation
    async def delete_user(self, user: str) -> DeletedUser:
        """Stop the user's work, and delete all that they have but their rows in the ledger."""
        if not user:  # `segment` would make it a space, which is a name.
            raise invalid("user: must not be empty.")
        return await self._call(DeletedUser, "DELETE", f"/v1/users/{segment(user)}")
