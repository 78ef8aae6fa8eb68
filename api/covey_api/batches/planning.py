"""Admits the settings of a batch's rows, once for all of them."""

from collections.abc import Sequence
from typing import Any

from covey.errors import invalid
from covey.store.batches.plans import Plan
from covey.templates import Template
from covey.text import digest_of, dump
from covey.types import RunRequest, RunSettings
from covey.types.batches import BatchRequest, BatchRetry
from covey_api.access import Caller
from covey_api.services import Services


def row_request(request: BatchRequest, template: str) -> RunRequest:
    settings = {name: getattr(request, name) for name in RunSettings.model_fields}
    return RunRequest.model_validate({**settings, "input": template, "budget_usd": request.row_budget_usd})


async def make_plan(
    services: Services, caller: Caller, asked: RunRequest, columns: Sequence[str], *, labelled: bool, budgeted: bool
) -> Plan:
    new = await services.admit(caller, asked, budgeted=budgeted)
    model = services.config.model_named(new.definition.model or "")
    lasting = new.definition.changed(max_turns=1, economy=False, finish_margin=1)  # A batch may change these midway.
    return Plan(
        asked=asked,
        columns=list(columns),
        labelled=labelled,
        output_fields=_fields_of(new.definition.output_schema),
        agent_digest=digest_of(dump([lasting.digest, model and (model.model, model.settings)])),
        definition_text=new.definition.json_text,
        queue=new.queue,
        timeout=new.timeout,
        row_budget_usd=new.budget_usd,
        finish_by=new.finish_by,
    )


def require_fields(template: Template, columns: Sequence[str], folder: bool = False) -> None:
    if not template.positions and not folder:
        raise invalid(
            f"template: it has no field, so every row would be the same. Name a column, as in {{{columns[0]}}}."
        )


async def replan(services: Services, caller: Caller, old: Plan, retry: BatchRetry, *, budgeted: bool) -> Plan | None:
    """With today's `covey.toml` and the retry's changes. None unless the retry is fresh."""
    changes = retry.model_dump(exclude={"ids", "fresh"}, exclude_none=True)
    if not (retry.fresh or changes):
        return None
    renamed = {"template": "input", "row_budget_usd": "budget_usd"}
    asked = old.asked.model_copy(update={renamed.get(name, name): value for name, value in changes.items()})
    plan = await make_plan(services, caller, asked, old.columns, labelled=old.labelled, budgeted=budgeted)
    if retry.template:
        require_fields(plan.template, plan.columns, folder=not old.template.positions)
    plan.output_fields = list(dict.fromkeys([*plan.output_fields, *old.output_fields]))
    return plan


def _fields_of(schema: dict[str, Any] | None) -> list[str | None]:
    """None stands for a column with whatever has no column of its own."""
    schema = schema or {}
    fields: list[str | None] = list(schema.get("properties", ()))
    plain = schema.get("type") == "object" and not schema.keys() & {"$ref", "allOf", "anyOf", "oneOf", "if"}
    return fields if fields and plain and not schema.get("additionalProperties") else [*fields, None]
