"""Holds Covey's records against everyone else's, promise by promise. Each check yields its objections."""

import json
import signal
import time
from collections import Counter
from itertools import pairwise

from covey.ids import call_id
from covey.money import to_nanos
from covey.store.sweeps import MAX_CRASHES
from covey_workers.tools.protocol import UNKNOWN_OUTCOME
from tests.chaos import jobs
from tests.chaos.evidence import grouped
from tests.chaos.tools import DONE, NO_ANSWER

_UNSAFE = {"transfer": DONE, "wire": DONE, "office__write": "called write"}
"""The tools that are not idempotent, and what each says when it has worked."""
_LONGEST_LAG = 15


def lost_or_stuck(e):
    for prompt, run_id in e.diary.accepted.items():
        if prompt not in e.by_prompt or e.by_prompt[prompt].id != run_id:
            yield f"{prompt}: accepted as {run_id}, which is gone"
    for prompt in {*e.diary.rows, *e.calls} - e.by_prompt.keys() - e.diary.accepted.keys():
        yield f"{prompt}: it has no run"
    for run in e.runs:
        if not run.status.final:
            yield f"{_name(run)}: still {run.status} {[wait.kind.value for wait in run.waits]}"
    ended = {run.id for run in e.runs if run.status.final}
    yield from (f"{wait.run_id}: ended with a {wait.kind} wait open" for wait in e.open_waits if wait.run_id in ended)
    if (e.batch.status, e.batch.done) != ("completed", len(e.diary.rows)):
        yield f"the batch is {e.batch.status}: {e.batch.done} of {len(e.diary.rows)} rows have ended"


def wrong_endings(e):
    for run in (run for run in e.runs if run.status.final):
        kind = jobs.KINDS[jobs.kind_of(run.input)]
        if (run.error.code if run.error else run.status) not in kind.endings and not _was_unlucky(e, run):
            yield f"{_name(run)}: {run.status}, {run.error}"
        elif not run.error and e.replies[run.id][len(kind.moves) :] != [run.output]:
            yield f"{_name(run)}: its output is {run.output}, after the replies {e.replies[run.id]}"
        if not run.error and (moves := jobs.calls_for(run.input, 0)) and moves[0].name == "fan_out":
            children = [e.by_prompt.get(task) for task in moves[0].arguments["tasks"]]
            shown = [(row["run_id"], row["status"], row["output"]) for row in _fan_out_result(e, run)]
            if shown != [child and (child.id, child.status, child.output) for child in children]:
                yield f"{_name(run)}: its model was shown {shown}, which is not how its subagents ended"


def _was_unlucky(e, run):
    """It lost as many workers in a row as a run may, the last of them not to the run that crashes workers."""
    if not (run.error and run.error.code == "worker_crashed"):
        return False
    poison = e.by_prompt.get(jobs.POISON)
    together = poison and any(entry.at == e.entries[run.id][-1].at for entry in e.entries[poison.id])
    return sum(map(is_takeover, e.entries[run.id])) >= MAX_CRASHES - 1 and not together


def _fan_out_result(e, run):
    try:
        return json.loads(e.by_serial[run.output].results[0])
    except (KeyError, ValueError):
        return []


def unplanned_exits(e):
    crashes = [exit for exit in e.exits if exit.code == -signal.SIGKILL]
    yield from (f"{exit.log}: the process ended with {exit.code}" for exit in e.exits if exit not in crashes)
    if len(crashes) > MAX_CRASHES:
        yield f"one run crashed {len(crashes)} workers"


def schedule_errors(e):
    for name, schedule_id in e.diary.schedules.items():
        firings = [firing for firing in e.firings if firing.schedule_id == schedule_id]
        runs = sorted((run for run in e.runs if run.schedule_id == schedule_id), key=lambda run: run.scheduled_at)
        instants, step = [firing.scheduled_at for firing in firings], jobs.SCHEDULES[name].seconds
        if not instants or e.diary.scheduled_until - instants[-1] > _LONGEST_LAG:
            yield f"{name}: it had stopped firing"
        yield from (f"{name}: nothing between {a} and {b}" for a, b in pairwise(instants) if b - a != step)
        said = {(f.scheduled_at, f.run_id, f.status) for f in firings if f.run_id or name == "allow"}
        for at, run_id, status in said ^ {(run.scheduled_at.timestamp(), run.id, run.status.value) for run in runs}:
            yield f"{name}: its history and its runs differ on {at}: {run_id} {status}"
        started = sorted((run for run in runs if run.started_at and run.finished_at), key=lambda run: run.started_at)
        for earlier, later in pairwise(started if name != "allow" else ()):
            if later.started_at < earlier.finished_at:
                yield f"{name}: {later.id} began before {earlier.id} ended"


def repeated_steps(e):
    yield from (f"{prompt}: it has {n} runs" for prompt, n in Counter(run.input for run in e.runs).items() if n > 1)
    for run in e.runs:
        entries, replies = e.entries[run.id], e.replies[run.id]
        if [entry.seq for entry in entries] != list(range(1, len(entries) + 1)):
            yield f"{_name(run)}: its journal has a gap"
        steps = Counter(filter(None, map(_step, entries)))
        yield from (f"{_name(run)}: {step} was committed {n} times" for step, n in steps.items() if n > 1)
        excuses = _interruptions(entries)
        for turn, calls in grouped(e.calls[run.input], lambda call: call.turn).items():
            if len(calls) > 1 + excuses[turn]:
                yield f"{_name(run)}: turn {turn + 1} was paid for {len(calls)} times, and interrupted {excuses[turn]}"
            if any(call.after != replies[:turn] for call in calls):
                yield f"{_name(run)}: turn {turn + 1} went on from replies that are not the committed ones"


def _step(entry):
    match entry.kind:
        case "model.replied":
            return f"turn {entry.data['turn']}"
        case "tool.finished":
            return f"the result of {entry.data['call_id']}"
        case "run.succeeded" | "run.failed" | "run.cancelled" | "run.timed_out":
            return "its end"


def _interruptions(entries):
    """By turn, what may have cost a call in flight. A drain is no excuse."""
    found, turn = Counter(), 0
    for entry in entries:
        turn += entry.kind == "model.replied"
        found[turn] += entry.kind == "model.failed" or is_takeover(entry)
    return found


def is_takeover(entry):
    return entry.kind == "run.requeued" and entry.data["reason"] == "worker_lost"


def repeated_effects(e):
    """Counted by turn, not by reply, so that the effects of two rival replies count as one repeated."""
    unsafe = [(e.by_serial[effect.serial], effect) for effect in e.effects if effect.tool in _UNSAFE]
    for (prompt, turn, tool, _), n in Counter((c.prompt, c.turn, f.tool, f.index) for c, f in unsafe).items():
        if n > 1:
            yield f"{prompt}: {tool} of turn {turn + 1} took effect {n} times"


def misreported_effects(e):
    happened = {(effect.serial, effect.index): effect for effect in e.effects}
    committed = {serial for replies in e.replies.values() for serial in replies}
    for effect in e.effects:
        if effect.serial not in committed:
            yield f"{e.by_serial[effect.serial].prompt}: {effect.tool} ran for a reply that was never committed"
    for run in e.runs:
        results = {en.data["call_id"]: en.data["content"] for en in e.entries[run.id] if en.kind == "tool.finished"}
        for turn, serial in enumerate(e.replies[run.id]):
            for index, call in enumerate(jobs.calls_for(run.input, turn)):
                told, effect = results.get(call_id(run.id, turn + 1, index)), happened.get((serial, index))
                if call.name == "wire" and effect and effect.at < e.diary.approved.get(run.id, float("inf")):
                    yield f"{_name(run)}: wire ran before it was approved"
                if call.name not in _UNSAFE or (told is None and run.status != "succeeded"):
                    continue
                honest = (
                    UNKNOWN_OUTCOME in (told or "") or told == NO_ANSWER or (told == _UNSAFE[call.name]) == bool(effect)
                )
                if told is None or not honest:
                    yield f"{_name(run)}: {call.name} {'ran' if effect else 'did not run'}, and its result is {told!r}"


def held_while_waiting(e):
    if not e.lull.quiet:
        yield f"with only waiting runs left, Redis held {e.lull.messages} messages, and workers reported {e.lull.tasks}"


def ledger_errors(e):
    rows_of = grouped(e.ledger, lambda row: row.run_id)
    for run in e.runs:
        rows = grouped(rows_of[run.id], lambda row: row.status)
        bill = Counter((call.tokens.input, call.tokens.output, call.cost) for call in e.calls[run.input])
        settled = Counter((row.input_tokens, row.output_tokens, row.cost) for row in rows["answered"])
        if settled - bill:
            yield f"{_name(run)}: the ledger has calls that the provider has not: {list(settled - bill)}"
        if (missing := (bill - settled).total()) > len(rows["cut_off"]) + len(rows["open"]):
            yield f"{_name(run)}: {missing} calls are not settled, and only {len(rows['cut_off'])} are marked cut off"
        if (run.status.final and rows["open"]) or any(row.cost is not None for row in rows["cut_off"]):
            yield f"{_name(run)}: a call with no answer is still open, or has a cost"
        tree = [row for member in _tree(e, run) for row in rows_of[member.id]]
        shown = (to_nanos(run.cost_usd), run.cost_complete, run.usage.model_calls)
        summed = (*_cost_of(tree), sum(row.status != "refused" for row in tree))
        if run.status.final and shown != summed:
            yield f"{_name(run)}: its cost, completeness and calls are shown as {shown}, and sum to {summed}"
    of_batch = _cost_of([row for row in e.ledger if row.batch_id])
    if (to_nanos(e.batch.cost_usd), e.batch.cost_complete) != of_batch:
        yield f"the batch shows ${e.batch.cost_usd}, complete: {e.batch.cost_complete}, and its ledger has {of_batch}"
    if to_nanos(e.total_usd) != _cost_of(e.ledger)[0]:
        yield f"the cost report shows ${e.total_usd}, and the ledger has {_cost_of(e.ledger)[0]} nano-dollars"


def _cost_of(rows):
    return sum(row.cost or 0 for row in rows), all(row.cost is not None for row in rows)


def _tree(e, run):
    return [run, *(member for child in e.children[run.id] for member in _tree(e, child))]


def spending(e):
    """Each cap, with what the provider billed while it held."""
    rows = [call for prompt in e.diary.rows for call in e.calls[prompt]]
    for (_, cap), (until, _) in pairwise([*e.diary.caps, (float("inf"), None)]):
        yield f"the batch at ${cap}", cap, [call for call in rows if call.at < until]
    for run in e.runs:
        if jobs.kind_of(run.input) == "capped":
            yield _name(run), jobs.TREE_USD, [call for member in _tree(e, run) for call in e.calls[member.input]]
    thrifty = [call for call in e.billed if jobs.kind_of(call.prompt) == "thrifty"]
    for month, calls in grouped(thrifty, lambda call: time.gmtime(call.at).tm_mon).items():
        yield f"the user's budget for month {month}", e.diary.monthly_usd, calls


def budgets_passed(e):
    for name, cap, calls in spending(e):
        if (spent := sum(call.cost for call in calls)) > to_nanos(cap):
            yield f"{name}: the provider billed ${spent / 10**9}, over the cap of ${cap}"


def budget_drift(e):
    counted = Counter()
    for row in e.ledger:
        for budget_id in (row.budgets or "").split():
            counted[budget_id] += row.bound if row.cost is None else row.cost
    for budget in e.budgets:
        if budget.used != counted[budget.id]:
            yield f"{budget.id}: it has used {budget.used} nano-dollars, and its ledger has {counted[budget.id]}"


def secrets_found(e):
    yield from (f"{place}: it holds {secret}" for place, secret in e.leaks)


def trespasses(e):
    for tenant, ids in e.listed.items():
        for run_id in (run_id for run_id in ids if run_id in e.diary.tenants):
            if e.diary.tenants[run_id] != tenant:
                yield f"{run_id}: {tenant} is shown a run of {e.diary.tenants[run_id]}"
    for effect in e.effects:
        run = e.by_prompt.get(prompt := e.by_serial[effect.serial].prompt)
        if run and effect.account not in (None, account := jobs.account_of(run.tenant, run.user)):
            yield f"{_name(run)}: a run of {account} used the connection of {effect.account}"
        if jobs.kind_of(prompt) == "denied":
            yield f"{prompt}: it ran {effect.tool}, which its parent was denied"


def _name(run):
    return f"{run.input} ({run.id})"


CHECKS = {
    "Runs lost or stuck": lost_or_stuck,
    "Runs with a wrong ending": wrong_endings,
    "Processes that ended by themselves": unplanned_exits,
    "Schedule ticks lost or doubled": schedule_errors,
    "Committed steps repeated": repeated_steps,
    "Non-idempotent effects repeated": repeated_effects,
    "Effects misreported": misreported_effects,
    "Slots or messages held while waiting": held_while_waiting,
    "Ledger errors": ledger_errors,
    "Budgets passed": budgets_passed,
    "Budgets adrift from the ledger": budget_drift,
    "Secrets found": secrets_found,
    "Tenants, users or denials crossed": trespasses,
}


def check(evidence):
    return {title: list(objections(evidence)) for title, objections in CHECKS.items()}
