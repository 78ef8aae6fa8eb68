from decimal import ROUND_CEILING, Decimal

from fastapi import Request, Response

from covey.types.insights import InboxItem
from covey_api.inside import path_of
from covey_api.pages.dashboard import answers
from covey_api.pages.dashboard.forms import back, picked
from covey_api.pages.dashboard.visits import new_router, visit_of

router = new_router()


def _least_cap(item: InboxItem) -> Decimal | None:
    """With which the call that waits can be made."""
    if item.budget is None or item.needed_usd is None:
        return None
    return (item.budget.used_usd + item.needed_usd).quantize(Decimal("0.01"), ROUND_CEILING)


@router.get("/inbox")
async def show_inbox(request: Request) -> Response:
    visit = await visit_of(request)
    inbox = await visit.api.inbox(limit=25, cursor=visit.query("cursor"))
    helpers = {"form_of": answers.form_of, "least_cap": _least_cap}
    return await visit.page("inbox.html", refresh=2, inbox=inbox, inbox_total=inbox.total, **helpers)


@router.post("/waits/{wait_id}")
async def resolve_wait(request: Request, wait_id: str) -> Response:
    form = await (visit := await visit_of(request)).form()
    body = picked(form, "action", "reason")
    if body.get("action") == "answer":
        body["value"] = answers.value_of(form)
    await visit.api.act(path_of("waits", wait_id, "resolve"), body)
    return back(form, body["action"])


@router.post("/budgets/{budget_id}")
async def set_budget(request: Request, budget_id: str) -> Response:
    form = await (visit := await visit_of(request)).form()
    await visit.api.act(path_of("budgets", budget_id), picked(form, "budget_usd"))
    return back(form, "budget")
