"""The tables of `covey.toml` for budgets per day or month."""

from datetime import UTC, datetime, timedelta
from typing import Literal, Self

from pydantic import model_validator

from covey.config.tables import Granted
from covey.money import Cap
from covey.text import digest_of, dump


class BudgetConfig(Granted):
    usd: Cap
    per: Literal["day", "month"]
    scope: Literal["tenant", "user"] = "tenant"
    users: list[str] | None = None

    @model_validator(mode="after")
    def _users_have_their_scope(self) -> Self:
        if self.users is not None and self.scope != "user":
            raise ValueError('users goes with scope = "user"')
        return self

    def binds(self, tenant: str, user: str | None) -> bool:
        return self.granted_to(tenant) and (self.users is None or user in self.users)

    def holder(self, user: str | None) -> str | None:
        """None for a whole tenant. Runs that name no user share the budget of the user ""."""
        return (user or "") if self.scope == "user" else None

    def span(self, now: float) -> tuple[float, float]:
        """The start and the end of the day or month, in UTC."""
        start = datetime.fromtimestamp(now, UTC).replace(hour=0, minute=0, second=0, microsecond=0)
        if self.per == "day":
            return start.timestamp(), (start + timedelta(days=1)).timestamp()
        start = start.replace(day=1)
        return start.timestamp(), (start + timedelta(days=31)).replace(day=1).timestamp()

    def id_of(self, name: str, tenant: str, user: str | None, now: float) -> str:
        identity = dump([name, tenant, self.holder(user), self.span(now)])
        return "budget_" + digest_of(identity)
