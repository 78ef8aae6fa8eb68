"""Budgets against a model of them, and against a provider that bills every call that was let through."""

import itertools
import time
from dataclasses import dataclass, replace

from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, precondition, rule

from covey.config.budgets import BudgetConfig
from covey.money import from_nanos, to_nanos
from covey.store import audits, budget_waits, budgets, claims, endings, parking, tables, topups
from covey.store.budgets import Period, Ref
from covey.store.claims import Claim, Fenced, OverBudget, Progress
from covey.store.ledger import Attempt, CallStatus, Charge, Hold
from covey.store.submissions import submit_run
from covey.store.waits import Want
from covey.types import WaitKind
from tests.harness.runs import NEW, join
from tests.machines.machine import PICKS, WORKERS, StoreMachine, pick

CENT = 10**7
CENTS = st.integers(1, 6).map(CENT.__mul__)
DECLARED = {"monthly": BudgetConfig(usd="0.15", per="month")}


@dataclass
class Call:
    claim: Claim
    attempt: Attempt
    billed: int
    """What the provider charges, whether or not Covey hears of it."""
    counted: int
    in_flight: bool = True
    reported: bool = False

    def under(self, budget_id):
        return budget_id in [ref.id for ref in self.attempt.hold.budgets]


class Budgets(StoreMachine):
    def __init__(self, bench):
        super().__init__(bench)
        declared, now = DECLARED["monthly"], time.time()
        period = Period("monthly", NEW.tenant, None, *declared.span(now), to_nanos(declared.usd))
        self.month = Ref(declared.id_of("monthly", NEW.tenant, None, now), period)
        self.caps, self.calls, self.numbers = {self.month.id: period.cap}, [], itertools.count(1)
        self.holders, self.lost = {}, []
        """The claims that hold, with their workers, and those that no longer do."""

    def used(self, budget_id, *, in_flight=True):
        return sum(c.counted for c in self.calls if c.under(budget_id) and (in_flight or not c.in_flight))

    def release(self, gone):
        for claim in [claim for claim in self.holders if gone(claim)]:
            del self.holders[claim]
            self.lost.append(claim)
        for call in self.calls:
            call.in_flight &= call.claim in self.holders

    @initialize(cap=st.integers(6, 12).map(CENT.__mul__), bounds=st.lists(CENTS, min_size=4, max_size=4))
    def start_with_a_busy_tree(self, cap, bounds):
        self.submit(cap)
        self.do(join(self.store, next(iter(self.holders)), "group", 3, 3))
        self.resume("w2")
        self.begin_calls([(number, bound, 2) for number, bound in enumerate(bounds)])

    @rule(cap=CENTS)
    def submit(self, cap):
        run_id = self.do(submit_run(self.store, replace(NEW, budget_usd=from_nanos(cap))))
        self.caps[budgets.id_for(run_id)] = cap
        self.holders[self.claim(run_id)] = "w1"

    @rule(worker=WORKERS)
    def resume(self, worker):
        for run in self.rows(tables.runs):
            if run.status == "queued" and (claim := self.claim(run.id, worker)):
                self.holders[claim] = worker

    @precondition(lambda self: self.holders)
    @rule(asks=st.lists(st.tuples(PICKS, CENTS, st.integers(0, 4)), min_size=1, max_size=4))
    def begin_calls(self, asks):
        """In one commit, each by a run with no call in flight. One that does not fit parks."""
        idle = [claim for claim in self.holders if not any(c.claim == claim and c.in_flight for c in self.calls)]
        calls = {}
        for number, bound, quarters in asks if idle else ():
            claim = pick(idle, number)
            hold = Hold([Ref(budgets.id_for(claim.root_id)), self.month], bound)
            calls[claim] = Call(claim, Attempt(next(self.numbers), "m", hold), bound * quarters // 4, bound)
        begun = [claims.commit_progress(self.store, c.claim, Progress(attempt=c.attempt)) for c in calls.values()]
        for call, result in zip(calls.values(), self.at_once(begun), strict=True):
            ids, bound = [ref.id for ref in call.attempt.hold.budgets], call.counted
            if not (short := [each for each in ids if self.used(each) + bound > self.caps[each]]):
                assert isinstance(result, int), result
                self.calls.append(call)
                continue
            exhausted = [each for each in ids if self.used(each, in_flight=False) + bound > self.caps[each]]
            assert isinstance(result, OverBudget), result
            assert result.shortfall.budget_id in (exhausted or short)
            assert result.shortfall.exhausted == bool(exhausted)
            kind, detail = (WaitKind.BUDGET, "{}") if exhausted else (WaitKind.RESERVATIONS, None)
            want = Want(kind, result.shortfall.budget_id, detail=detail, amount=bound)
            self.do(parking.park_run(self.store, call.claim, Progress(), [want]))
            self.release(call.claim.__eq__)

    @precondition(lambda self: self.lost)
    @rule(number=PICKS)
    def begin_a_call_without_the_run(self, number):
        attempt = Attempt(next(self.numbers), "m", Hold([self.month], 1))
        [result] = self.at_once(
            [claims.commit_progress(self.store, pick(self.lost, number), Progress(attempt=attempt))]
        )
        assert isinstance(result, Fenced)

    @precondition(lambda self: not all(call.reported for call in self.calls))
    @rule(
        number=PICKS,
        status=st.sampled_from([CallStatus.ANSWERED, CallStatus.REFUSED, CallStatus.CUT_OFF]),
        swept=st.booleans(),
    )
    def report(self, number, status, swept):
        """Perhaps late, by a worker that has lost the run."""
        call = pick((call for call in self.calls if not call.reported), number)
        call.billed *= status is not CallStatus.REFUSED
        cost = None if status is CallStatus.CUT_OFF else call.billed
        charge = Charge(call.attempt.number, status, cost, hold=call.attempt.hold)
        [result] = self.at_once([claims.commit_progress(self.store, call.claim, Progress(charges=[charge]))])
        assert isinstance(result, int if call.claim in self.holders else Fenced), result
        call.counted, call.in_flight, call.reported = call.counted if cost is None else cost, False, True
        if swept:
            self.sweep()

    @rule(worker=WORKERS)
    def lose_a_worker(self, worker):
        self.do(self.lose(worker))
        owned = {run.id for run in self.rows(tables.runs) if run.owner}
        self.release(lambda claim: claim.run_id not in owned)

    @precondition(lambda self: self.holders)
    @rule(number=PICKS)
    def cancel(self, number):
        cancelled = pick(self.holders, number)
        self.do(endings.cancel_run(self.store, NEW.tenant, cancelled.run_id, cancelled.parent_id))
        self.release(lambda claim: claim.path.startswith(cancelled.path))

    @rule(number=PICKS, more=CENTS)
    def raise_a_cap(self, number, more):
        budget_id = pick(self.rows(tables.budgets), number).id
        self.caps[budget_id] += more
        self.do(topups.set_cap(self.store, NEW.tenant, budget_id, self.caps[budget_id]))

    @rule()
    def sweep(self):
        """The quick sweep alone must wake whoever fits, and whoever waits for reservations that cannot help."""
        while True:
            waiting = [wait for wait in self.rows(tables.waits) if wait.amount and not wait.outcome]
            self.do(budget_waits.wake_contended(self.store, DECLARED))
            if waiting == [wait for wait in self.rows(tables.waits) if wait.amount and not wait.outcome]:
                break
        for wait in waiting:
            assert self.used(wait.subject) + wait.amount > self.caps[wait.subject]
            if wait.kind == WaitKind.RESERVATIONS:
                assert self.used(wait.subject, in_flight=False) + wait.amount <= self.caps[wait.subject]

    @rule()
    def audit(self):
        self.do(audits.audit_budgets(self.store))
        assert not any(budget.audits for budget in self.rows(tables.budgets))

    @invariant()
    def the_bill_is_within_every_cap(self):
        for budget in self.rows(tables.budgets):
            billed = sum(call.billed for call in self.calls if call.under(budget.id))
            assert billed <= budget.used == self.used(budget.id) <= self.caps[budget.id]

    @invariant()
    def each_call_is_in_the_ledger_once_and_in_its_runs_sums(self):
        ledger = self.rows(tables.ledger)
        stored = [(row.number, row.bound if row.cost is None else row.cost, row.status == "open") for row in ledger]
        assert sorted(stored) == sorted((call.attempt.number, call.counted, call.in_flight) for call in self.calls)
        for run in self.rows(tables.runs):
            statuses = [row.status for row in ledger if row.run_id == run.id]
            assert run.cost == sum(row.cost or 0 for row in ledger if row.run_id == run.id)
            assert (run.open_calls, run.unknown_costs) == (statuses.count("open"), statuses.count("cut_off"))
            assert run.model_calls == statuses.count("answered") + statuses.count("cut_off")


def test_budgets_follow_their_model_and_are_never_passed(explore):
    explore(Budgets)
