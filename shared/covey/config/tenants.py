"""The tables of `covey.toml` for what one tenant may have waiting."""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import Field

from covey.config.tables import Table
from covey.fields import Count, Name

TenantName = Name | Literal["*"]


class TenantConfig(Table):
    max_backlog: Count = 100_000
    """Runs that wait for a worker or for a model's rate limit. Past it, new work is refused."""
    max_published: Annotated[int, Field(strict=True, ge=1, le=100_000)] = 500
    """Messages in the broker, for each queue and priority. The other runs wait in SQL."""


def limits_by_tenant(tables: Mapping[str, TenantConfig]) -> dict[str, TenantConfig]:
    """`*` is always among them, and holds for whatever a tenant's own table leaves out."""
    shared = tables.get("*", TenantConfig())
    own = {name: shared.model_copy(update=table.model_dump(exclude_unset=True)) for name, table in tables.items()}
    return {"*": shared, **own}
