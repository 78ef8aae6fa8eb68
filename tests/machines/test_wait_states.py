"""Waits against a model of them: none is missed, answered twice or left open."""

import time
from dataclasses import dataclass, field, replace

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, precondition, rule

from covey import ApiError
from covey.fields import DEFAULT_ACCOUNT
from covey.store import connection_waits, connections, endings, inbox, parking, sweeps, tables
from covey.store.claims import Claim, Fenced, Progress
from covey.store.submissions import submit_run
from covey.store.waits import Want
from covey.types import Resolution, WaitKind
from tests.harness.runs import NEW
from tests.machines.machine import PICKS, SPANS, StoreMachine, pick

USERS = st.sampled_from(["ana", "bo"])
NEEDS = st.dictionaries(
    st.sampled_from(["approval a", "approval b", "input c", "timer d", "connection"]), SPANS, min_size=1
)
ANSWERS = {"approval": ("approve", "approved"), "input": ("answer", "answered"), "connection": ("skip", "skipped")}


@dataclass
class Expected:
    user: str
    status: str = "queued"
    open: dict = field(default_factory=dict)
    """When each is due, by kind and subject."""
    claim: Claim | None = None
    generation: int = 0
    """Of its user's connection, when it was claimed."""
    heard: set = field(default_factory=set)
    """What has been answered since then."""

    def close(self, key):
        del self.open[key]
        self.status = "queued" if self.status in ("waiting", "held") else self.status

    def end(self, status):
        self.status, self.open = status, {}

    @property
    def live(self):
        return self.status not in ("cancelled", "failed", "succeeded")


def connection_of(user):
    return connections.connection_id(NEW.tenant, user, "server")


class Waits(StoreMachine):
    def __init__(self, bench):
        super().__init__(bench)
        self.expected, self.generations, self.waits = {}, {"ana": 0, "bo": 0}, []

    def having(self, status):
        return [run_id for run_id, run in self.expected.items() if run.status == status]

    @initialize(needs=st.lists(NEEDS, min_size=2, max_size=2))
    def start_with_parked_runs(self, needs):
        for user, each in zip(self.generations, needs, strict=True):
            self.submit(user, None)
            self.resume(0)
            self.park(0, each)

    @rule(user=USERS, delay=st.none() | SPANS)
    def submit(self, user, delay):
        start_at = delay and time.time() + delay
        run_id = self.do(submit_run(self.store, replace(NEW, user=user), start_at=start_at))
        self.expected[run_id] = Expected(user, "held", {("timer", ""): start_at}) if delay else Expected(user)

    @precondition(lambda self: self.having("queued"))
    @rule(number=PICKS)
    def resume(self, number):
        run = self.expected[run_id := pick(self.having("queued"), number)]
        run.status, run.claim, run.generation, run.heard = (
            "running",
            self.claim(run_id),
            self.generations[run.user],
            set(),
        )

    @precondition(lambda self: any(run.claim for run in self.expected.values()))
    @rule(number=PICKS, needs=NEEDS)
    def park(self, number, needs):
        """By a worker that may have been slow, so that answers and consents have come since it looked."""
        run = pick(
            [self.expected[i] for i in self.having("running")] or [r for r in self.expected.values() if r.claim], number
        )
        wants = [self.want(run, need, span) for need, span in needs.items()]
        [result] = self.at_once([parking.park_run(self.store, run.claim, Progress(), wants)])
        if run.status != "running":
            assert isinstance(result, Fenced)
            return
        assert result is None
        consented, skipped = self.generations[run.user] > run.generation, "connection" in run.heard
        unmet = [w for w in wants if not (consented or skipped if w.kind == "connection" else w.subject in run.heard)]
        run.open = {(w.kind, w.subject): run.open.get((w.kind, w.subject), w.due_at) for w in unmet}
        run.status = "waiting" if unmet == wants else "queued"

    def want(self, run, need, span):
        if need == "connection":
            ask = connection_waits.Ask(DEFAULT_ACCOUNT, "server", ["read"], {})
            return connection_waits.want_connection(connection_of(run.user), run.generation, ask, span)
        kind = WaitKind(need.split()[0])
        return Want(kind, need, time.time() + span, "{}" if kind.on_person else None)

    @precondition(lambda self: any(wait.detail for wait in self.waits))
    @rule(
        number=PICKS, times=st.integers(1, 3), meanwhile=st.none() | NEEDS, late=st.sampled_from([False, False, True])
    )
    def answer(self, number, times, meanwhile, late):
        """Any wait that there has ever been, by several people at once."""
        wait = pick(sorted((wait for wait in self.waits if wait.detail), key=lambda wait: not wait.outcome), number)
        run, (action, outcome) = self.expected[wait.run_id], ANSWERS[wait.kind]
        if meanwhile and run.status == "queued":
            self.resume(self.having("queued")[::-1].index(wait.run_id))
        if late:
            self.advance_clock()
        answers = [inbox.resolve_wait(self.store, NEW.tenant, wait.id, Resolution(action=action)) for _ in range(times)]
        refusals = [result.code for result in self.at_once(answers) if isinstance(result, ApiError)]
        counts = wait.outcome is None and wait.due_at > time.time()
        assert refusals == ["wait_closed"] * (times - counts)
        if counts:
            assert [each.outcome for each in self.rows(tables.waits) if each.id == wait.id] == [outcome]
            run.close((wait.kind, wait.subject))
            run.heard.add("connection" if action == "skip" else wait.subject)
        if meanwhile and run.status == "running":
            again = {"connection" if action == "skip" else wait.subject: next(iter(meanwhile.values()))}
            self.park(self.having("running")[::-1].index(wait.run_id), meanwhile | again)

    @rule(user=USERS)
    def consent(self, user):
        self.do(
            connections.add_connection(self.store, connection_of(user), NEW.tenant, user, "server", DEFAULT_ACCOUNT)
        )
        self.do(connections.advance_connection(self.store, connection_of(user), connected=True))
        self.generations[user] += 1
        for run in (run for run in self.expected.values() if run.user == user):
            for key in [key for key in run.open if key[0] == "connection"]:
                run.close(key)

    @rule(swept=st.booleans())
    def pass_time(self, swept):
        self.advance_clock()
        if swept:
            self.do(sweeps.fire_due_waits(self.store))
            for run in self.expected.values():
                for key in [key for key, due_at in run.open.items() if due_at <= time.time()]:
                    if run.live:
                        run.close(key) if key[0] == "timer" else run.end("failed")

    @rule(number=PICKS)
    def cancel(self, number):
        run = self.expected[run_id := pick(self.expected, number)]
        self.do(endings.cancel_run(self.store, NEW.tenant, run_id, None))
        if run.live:
            run.end("cancelled")

    @rule(number=PICKS)
    def another_tenant_answers(self, number):
        with pytest.raises(ApiError, match="no wait"):
            self.do(inbox.resolve_wait(self.store, "acme", pick(self.waits, number).id, Resolution(action="deny")))

    @invariant()
    def the_store_agrees_with_the_model(self):
        closed = {wait.id: wait.outcome for wait in self.waits if wait.outcome}
        self.waits = self.rows(tables.waits)
        assert closed.items() <= {wait.id: wait.outcome for wait in self.waits}.items()
        for run in self.rows(tables.runs):
            own = [((w.kind, w.subject), w.due_at) for w in self.waits if w.run_id == run.id and not w.outcome]
            expected = self.expected[run.id]
            assert (run.status, sorted(own), run.open_waits) == (
                expected.status,
                sorted(expected.open.items()),
                len(own),
            )

    @invariant()
    def the_inbox_lists_what_waits_on_a_person(self):
        listed = self.do(inbox.list_waits(self.store, NEW.tenant, None, 1000, None)).data
        open_now = [(run_id, kind) for run_id, run in self.expected.items() for kind, _ in run.open if kind != "timer"]
        assert sorted((wait.run_id, wait.kind) for wait in listed) == sorted(open_now)


def test_waits_follow_their_model_in_any_order_of_events(explore):
    explore(Waits)
