"""How a batch turns a row into a run."""

from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from functools import cached_property
from typing import Any

from sqlalchemy import bindparam, select

from covey.definition import Definition, Pinned
from covey.store import pins
from covey.store.shares import Fetch
from covey.store.sql import Query
from covey.store.submissions import NewRun
from covey.store.tables import private_definitions
from covey.store.transaction import Transaction
from covey.templates import Template
from covey.text import digest_of, dump
from covey.types import RunRequest

_IDENTITY = {"input", "agent", "model", "user", "accounts", "output_schema", "goal", "files", "metadata"}


class Plan(Pinned):
    asked: RunRequest
    """As the caller put it, with the template as its input. A fresh retry admits it again."""
    columns: list[str]
    labelled: bool
    """The rows have ids of their own. Otherwise a row's id is its position."""
    output_fields: list[str | None]
    """Those of this plan's schema and of the batch's earlier ones. None stands for an output that has no fields."""
    agent_digest: str
    """Changes with anything in `covey.toml` that would change the answers."""
    definition_text: str
    queue: str
    timeout: float | None
    row_budget_usd: Decimal | None
    finish_by: float | None

    @cached_property
    def definition(self) -> Definition:
        return Definition.from_text(self.definition_text)

    @property
    def width(self) -> int:
        """The default. In economy mode, whatever is not in the window waits for a later wave."""
        return 10_000 if self.definition.economy else 100

    @cached_property
    def template(self) -> Template:
        return Template(self.asked.input, self.columns)

    def fingerprint(self, content: str) -> str:
        """Of what decides the answers to these rows, apart from `covey.toml`."""
        return digest_of(dump([content, self.asked.model_dump(include=_IDENTITY)]))

    def run_for(self, tenant: str, cells: Sequence[str], file_id: str | None) -> NewRun:
        asked = self.asked
        shared: dict[str, Any] = {"user": asked.user, "priority": asked.priority, "metadata": asked.metadata}
        run = NewRun(tenant, asked.agent, self.definition, self.template.fill(cells), self.queue, **shared)
        files = [*asked.files, file_id] if file_id else asked.files
        return replace(run, timeout=self.timeout, budget_usd=self.row_budget_usd, files=files, finish_by=self.finish_by)


_TEXT = Query(select(private_definitions.c.body).where(private_definitions.c.digest == bindparam("digest")).limit(1))
_known: dict[str, Plan] = {}


def keep(tx: Transaction, plan: Plan, batch_id: str) -> str:
    pins.pin(tx, plan.definition, batch_id)
    pins.keep(tx, plan.digest, batch_id, plan.json_text)
    return plan.digest


async def read_plan(fetch: Fetch, digest: str) -> Plan:
    """`fetch` is a store's or a transaction's."""
    if (plan := _known.get(digest)) is None:
        [(text,)] = await fetch(_TEXT, digest=digest)
        if len(_known) >= 200:
            _known.clear()
        plan = _known[digest] = Plan.from_text(text)
    return plan
