"""Ways to falsify the evidence of a clean trial, each with the check that must then object."""

from dataclasses import replace

from covey.types import RunError, RunStatus
from tests.chaos import checker, jobs
from tests.chaos.fleet import Exit

TAMPERINGS = []


def noticed_by(check):
    return lambda tamper: TAMPERINGS.append((check, tamper))


def _run(e, kind):
    return next(run for run in e.runs if jobs.kind_of(run.input) == kind and run.status == "succeeded")


def _effect(e, tool):
    """One whose result the model was shown."""
    told = {call.after[-1] for call in e.billed if call.after and set(call.results) <= {"done"}}
    return next(effect for effect in e.effects if effect.tool == tool and effect.serial in told)


def _undisturbed(e):
    return next(run for run in e.runs if run.cost_complete and jobs.kind_of(run.input) == "probe")


@noticed_by(checker.lost_or_stuck)
def a_run_vanishes(e):
    e.runs.remove(_run(e, "plain"))


@noticed_by(checker.lost_or_stuck)
def a_subagent_never_ends(e):
    _run(e, "leaf").status = RunStatus.WAITING


@noticed_by(checker.wrong_endings)
def a_bystander_fails(e):
    _undisturbed(e).error = RunError(code="worker_crashed", message="")


@noticed_by(checker.wrong_endings)
def an_output_is_overwritten(e):
    _run(e, "plain").output = "stale"


@noticed_by(checker.wrong_endings)
def a_parent_is_shown_another_ending(e):
    e.children[_run(e, "fan").id][0].status = RunStatus.RUNNING


@noticed_by(checker.unplanned_exits)
def a_worker_gives_up(e):
    e.exits.append(Exit("worker.log", 1, "", 0))


@noticed_by(checker.schedule_errors)
def a_tick_is_dropped(e):
    e.firings.remove([firing for firing in e.firings if firing.schedule_id == e.diary.schedules["skip"]][1])


@noticed_by(checker.schedule_errors)
def a_tick_runs_twice(e):
    e.runs.append(_run(e, "tick").model_copy(update={"id": "run_again"}))


@noticed_by(checker.repeated_steps)
def a_turn_is_paid_for_again_and_again(e):
    e.billed += e.calls[_run(e, "plain").input][:1] * 20


@noticed_by(checker.repeated_steps)
def a_call_goes_on_from_a_lost_reply(e):
    e.by_serial[_run(e, "plain").output].after[0] = "lost"


@noticed_by(checker.repeated_effects)
def a_transfer_is_made_twice(e):
    e.effects.append(_effect(e, "transfer"))


@noticed_by(checker.misreported_effects)
def a_transfer_is_said_to_be_done_and_is_not(e):
    e.effects.remove(_effect(e, "transfer"))


@noticed_by(checker.misreported_effects)
def nobody_has_approved(e):
    e.diary.approved.clear()


@noticed_by(checker.held_while_waiting)
def a_parked_run_keeps_a_message(e):
    e.lull.messages = 1


@noticed_by(checker.held_while_waiting)
def a_worker_does_not_answer(e):
    e.lull.tasks.popitem()


@noticed_by(checker.ledger_errors)
def the_provider_bills_a_call_that_the_ledger_lacks(e):
    e.billed += e.calls[_undisturbed(e).input]


@noticed_by(checker.ledger_errors)
def the_ledger_has_a_call_that_was_never_made(e):
    e.billed.remove(e.by_serial[_run(e, "plain").output])


@noticed_by(checker.ledger_errors)
def an_unknown_cost_is_shown_as_known(e):
    next(run for run in e.runs if not run.cost_complete).cost_complete = True


@noticed_by(checker.budgets_passed)
def the_batch_spends_ahead_of_its_top_ups(e):
    e.billed = [replace(call, at=0) for call in e.billed]


@noticed_by(checker.budgets_passed)
def a_user_spends_far_past_the_months_budget(e):
    e.diary.monthly_usd /= 20


@noticed_by(checker.budget_drift)
def a_reservation_leaks(e):
    e.budgets[0].used += 1


@noticed_by(checker.secrets_found)
def a_key_is_logged(e):
    e.leaks.append(("worker.log", "key"))


@noticed_by(checker.trespasses)
def a_run_uses_a_namesakes_connection(e):
    next(effect for effect in e.effects if effect.account).account = jobs.account_of("third", "user0")


@noticed_by(checker.trespasses)
def a_denied_tool_runs(e):
    e.effects.append(replace(e.effects[0], serial=e.replies[_run(e, "denied").id][0], account=None))


@noticed_by(checker.trespasses)
def a_tenant_is_shown_anothers_runs(e):
    e.listed[jobs.GUEST] += e.listed[jobs.HOME]
