"""A run's budgets, and what it does when a call does not fit in one."""

import time
from collections.abc import Sequence

from covey.config import Config
from covey.journal import BudgetExhausted
from covey.money import format_usd, from_nanos, to_nanos
from covey.store.budgets import Period, Ref, Shortfall
from covey.store.replay import Assignment
from covey.store.waits import Want
from covey.text import dump
from covey.types import WaitKind
from covey_workers.outcomes import Failed, Parked
from covey_workers.stretch import Stretch


def budgets_of(config: Config, run: Assignment) -> Sequence[Ref]:
    """Its own, its ancestors' and its batch's, and today's or this month's of its tenant and user."""
    refs, now = [Ref(budget_id) for budget_id in f"{run.budgets or ''} {run.batch_budget or ''}".split()], time.time()
    for name, budget in config.budgets.items():
        if budget.binds(run.tenant, run.user_id):
            period = Period(name, run.tenant, budget.holder(run.user_id), *budget.span(now), to_nanos(budget.usd))
            refs.append(Ref(budget.id_of(name, run.tenant, run.user_id, now), period))
    return refs


def react_to(shortfall: Shortfall, stretch: Stretch) -> Parked | Failed:
    budget_id, needed, exhausted = shortfall
    if not exhausted:
        return Parked([Want(WaitKind.RESERVATIONS, budget_id, amount=needed)])
    usd = format_usd(from_nanos(needed))
    run = stretch.run
    # A row at its own cap must not hold a place in the window, and a batch at its cap must not fail every row.
    at_own_cap = run.batch_id and budget_id in (run.budgets or "")
    if at_own_cap or (stretch.agent.on_budget == "fail" and budget_id != run.batch_budget):
        return Failed("budget_exceeded", f"The next call may cost up to ${usd}, more than is left of {budget_id}.")
    if stretch.history.budget_wait_ends is None:
        stretch.record(BudgetExhausted(time.time() + stretch.agent.wait_timeout))
    detail = dump({"budget_id": budget_id, "needed_usd": usd})
    return Parked([Want(WaitKind.BUDGET, budget_id, stretch.history.budget_wait_ends, detail, needed)])
