"""Trees of runs under any order of deliveries, steps, crashes, cancels, retries and deadlines."""

import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace

from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, precondition, rule

from covey import ApiError
from covey.journal import Note
from covey.store import claims, endings, fanouts, parking, sweeps, tables
from covey.store.claims import Fenced, Progress
from covey.store.submissions import submit_run
from covey.store.waits import Want
from covey.types import RunError, WaitKind
from tests.harness.runs import NEW
from tests.machines.machine import PICKS, SPANS, WORKERS, StoreMachine, pick

STOPPED = {"cancelled", "timed_out"}
FINAL = {"succeeded", "failed", *STOPPED}
NEXT = {
    "held": {"queued", *STOPPED},
    "queued": {"running", "waiting", *STOPPED},  # A suspect waits for room.
    "running": {"queued", "waiting", *FINAL},
    "waiting": {"queued", *STOPPED},
}
ACTS = st.sampled_from(["fan_out", "succeed", "join", "park", "step", "fail", "hand_back"])
SHAPES = st.tuples(st.integers(1, 3), st.integers(1, 2), st.none() | SPANS)


class Runs(StoreMachine):
    def __init__(self, bench):
        super().__init__(bench)
        self.runs, self.journal, self.claims = {}, [], []
        self.messages = Counter()

    def holds(self, claim):
        return (self.runs[claim.run_id].status, self.runs[claim.run_id].epoch) == ("running", claim.epoch)

    def having(self, *statuses):
        return [run for run in self.runs.values() if run.status in statuses]

    def look(self, *, one_move=True):
        """Read the store again, and check how it got there from the last look."""
        before, self.runs = self.runs, {run.id: run for run in self.rows(tables.runs)}
        earlier, self.journal = self.journal, self.rows(tables.journal)
        assert {tuple(vars(entry).values()) for entry in earlier} <= {tuple(vars(e).values()) for e in self.journal}
        for old in before.values():
            new = self.runs[old.id]
            assert new.epoch >= old.epoch
            if new.retries > old.retries:
                assert old.status != "succeeded"
            elif old.status in FINAL:
                assert (new.status, new.output, new.error, new.seq) == (old.status, old.output, old.error, old.seq)
            elif one_move:
                assert new.status in {old.status, *NEXT[old.status]}
        while self.bench.commits:
            self.messages.update(dispatch.run_id for dispatch in self.bench.commits.pop().dispatches)
        return before

    async def perform(self, claim, act, shape):
        store, (count, width, timeout) = self.store, shape
        group = fanouts.FanOut(f"call of {claim.run_id}", lambda: [NEW] * count, width, timeout, 100)
        match act:
            case "step":
                await claims.commit_progress(store, claim, Progress(notes=[Note("ext.step", "{}")]))
            case "succeed":
                await claims.finish_run(store, claim, Progress(), output=str(claim.epoch))
            case "fail":
                await claims.finish_run(store, claim, Progress(), error=RunError(code="bad", message=""))
            case "hand_back":
                await claims.hand_back_run(store, claim, Progress())
            case "join":
                await fanouts.join_group(store, claim, group)
            case "park":  # Perhaps after its subagents have ended.
                await parking.park_run(store, claim, Progress(), [Want(WaitKind.CHILDREN, group.group_id)])
            case "fan_out":
                if not await fanouts.join_group(store, claim, group):
                    await self.perform(claim, "park", shape)

    @initialize(shape=SHAPES, timeout=st.none() | SPANS, act=st.sampled_from(["fan_out", "join"]))
    def start_with_a_tree(self, shape, timeout, act):
        self.submit(timeout)
        self.work(0, "w1", act, shape)

    @rule(timeout=st.none() | SPANS)
    def submit(self, timeout):
        run_id = self.do(submit_run(self.store, replace(NEW, timeout=timeout)))
        self.look()
        assert self.runs[run_id].status == "queued"

    @rule(number=PICKS, worker=WORKERS)
    def deliver_any_message(self, number, worker):
        self.deliver(pick(self.runs.values(), number), worker)

    def deliver(self, run, worker):
        claim = self.claim(run.id, worker)
        self.messages -= Counter([run.id])
        before = self.look()
        if run.status != "queued":
            assert claim is None
            assert [(each.status, each.seq) for each in before.values()] == [
                (e.status, e.seq) for e in self.runs.values()
            ]
        elif run.deadline and run.deadline <= time.time():
            assert (claim, self.runs[run.id].status) == (None, "timed_out")
        elif claim:
            assert (claim.epoch, self.runs[run.id].owner) == (run.epoch + 1, worker)
            self.claims.append(claim)
        else:
            assert run.crashes >= 2
        return claim

    @precondition(lambda self: self.having("queued"))
    @rule(number=PICKS, worker=WORKERS, act=ACTS, shape=SHAPES)
    def work(self, number, worker, act, shape):
        if self.deliver(pick(self.having("queued"), number), worker):
            self.act_on_any_claim(0, act, shape)

    @rule(number=PICKS, act=ACTS, shape=SHAPES)
    def act_on_any_claim(self, number, act, shape):
        held = self.holds(claim := pick(self.claims, number))
        [result] = self.at_once([self.perform(claim, act, shape)])
        before = self.look(one_move=act != "fan_out")
        if held:
            after = {"step": "running", "succeed": "succeeded", "fail": "failed", "hand_back": "queued"}
            assert result is None
            assert self.runs[claim.run_id].status in (
                [after[act]] if act in after else ["waiting", "running", "queued"]
            )
        else:
            assert isinstance(result, Fenced)
            assert self.runs == before

    @precondition(lambda self: any(run.children for run in self.having("running")))
    @rule(number=PICKS, shape=SHAPES)
    def subagents_end_before_their_parent_parks(self, number, shape):
        parent = pick((run for run in self.having("running") if run.children), number)
        for child in [run for run in self.runs.values() if run.parent_id == parent.id]:
            self.do(endings.cancel_run(self.store, NEW.tenant, child.id, parent.id))
        [claim] = [claim for claim in self.claims if (claim.run_id, claim.epoch) == (parent.id, parent.epoch)]
        self.do(self.perform(claim, "park", shape))
        self.look(one_move=False)
        assert self.runs[parent.id].status == "queued"

    @rule(acts=st.lists(st.tuples(PICKS, ACTS | st.sampled_from(["cancel", "retry"]), SHAPES), min_size=2, max_size=5))
    def share_a_commit(self, acts):
        for run in self.having("queued")[:3]:
            self.deliver(self.runs[run.id], "w2")

        def operation(claim, act, shape):
            if act == "cancel":
                return endings.cancel_run(self.store, NEW.tenant, claim.run_id, claim.parent_id)
            if act == "retry":
                return endings.retry_run(self.store, NEW.tenant, claim.root_id)
            return self.perform(claim, act, shape)

        for result in self.at_once([operation(pick(self.claims, number), *rest) for number, *rest in acts]):
            if result is not None and not isinstance(result, Fenced | ApiError):
                raise result
        self.look(one_move=False)

    @rule(number=PICKS)
    def cancel(self, number):
        run = pick(self.runs.values(), number)
        self.do(endings.cancel_run(self.store, NEW.tenant, run.id, run.parent_id))
        self.look()
        assert self.runs[run.id].status == (run.status if run.status in FINAL else "cancelled")

    @rule(number=PICKS)
    def retry(self, number):
        run = pick((run for run in self.runs.values() if run.parent_id is None), number)
        with suppress(ApiError):
            self.do(endings.retry_run(self.store, NEW.tenant, run.id))
        self.look()
        assert self.runs[run.id].status == ("queued" if run.status in {"failed", *STOPPED} else run.status)

    @rule(worker=WORKERS)
    def lose_a_worker(self, worker):
        self.do(self.lose(worker))
        for old in self.look().values():
            new = self.runs[old.id]
            if old.owner == worker:
                assert new.status == "queued" or new.status in FINAL
                assert (new.status == "failed") == (new.crashes == sweeps.MAX_CRASHES)
            elif old.owner and new.status not in FINAL:
                assert (new.owner, new.epoch) == (old.owner, old.epoch)

    @rule(swept=st.booleans())
    def pass_time(self, swept):
        self.advance_clock()
        if swept:
            self.do(sweeps.end_overdue_runs(self.store))
            self.do(sweeps.fire_due_waits(self.store))
            self.look(one_move=False)
            assert all(run.status in FINAL for run in self.runs.values() if run.deadline and run.deadline < time.time())

    @invariant()
    def a_run_that_has_not_ended_has_something_that_will_move_it(self):
        waits = [wait for wait in self.rows(tables.waits) if wait.outcome is None]
        for run in self.runs.values():
            own = [wait for wait in waits if wait.run_id == run.id]
            assert run.open_waits == len(own)
            assert bool(own) == (run.status == "waiting")
            assert run.status != "queued" or self.messages[run.id]
            for wait in (wait for wait in own if wait.kind == "children"):
                assert any(each.group_id == wait.subject and each.status not in FINAL for each in self.runs.values())

    @invariant()
    def a_groups_window_is_full_and_no_fuller(self):
        for group in self.rows(tables.groups):
            statuses = [run.status for run in self.runs.values() if run.group_id == group.id]
            ended, held = sum(status in FINAL for status in statuses), statuses.count("held")
            assert (group.total, group.finished, group.active) == (len(statuses), ended, len(statuses) - ended - held)
            assert group.active == min(group.width, group.total - ended)

    @invariant()
    def no_subagent_outlives_its_parent(self):
        for run in (run for run in self.runs.values() if run.parent_id and run.status not in FINAL):
            parent = self.runs[run.parent_id]
            assert parent.status not in FINAL
            assert parent.deadline is None or run.deadline <= parent.deadline

    @invariant()
    def each_journal_has_no_gap_and_one_end_for_each_try(self):
        for run in self.runs.values():
            entries = [entry for entry in self.journal if entry.run_id == run.id]
            assert [entry.seq for entry in entries] == list(range(1, run.seq + 1))
            ends = sum(entry.kind.removeprefix("run.") in FINAL for entry in entries)
            assert ends == run.retries + (run.status in FINAL)


def test_runs_keep_their_invariants_in_any_order_of_events(explore):
    explore(Runs)
