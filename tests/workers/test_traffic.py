"""The rules of rate limiting, in simulated time."""

import pytest

from covey_workers.limits.traffic import Limits
from tests.harness.traffic import Simulation

CASES = pytest.mark.parametrize(
    ("limits", "call_seconds", "seconds", "capacity"),
    [
        (Limits(rpm=600), 1, 200, 2000),
        (Limits(rpm=6), 1, 3000, 300),
        (Limits(tpm=600_000), 1, 200, 2000),
        (Limits(tpm=60_000), 5, 900, 900),
        (Limits(max_concurrency=10), 1, 100, 1000),
        (Limits(max_concurrency=4), 30, 3000, 400),
    ],
    ids=str,
)


@CASES
def test_two_batches_share_the_whole_limit_equally_whatever_their_windows(limits, call_seconds, seconds, capacity):
    fleet = Simulation(limits, call_seconds=call_seconds)
    fleet.add("wide", width=200)
    fleet.add("late", width=30, after=1)
    fleet.run(seconds)
    assert len(fleet.calls) >= 0.94 * capacity
    assert len(fleet.refusals) <= 0.01 * capacity
    assert fleet.most_in_flight <= (limits.max_concurrency or 1000)
    assert len(fleet.of("late")) == pytest.approx(len(fleet.calls) / 2, rel=0.12)


@CASES
def test_tenants_share_equally_however_many_batches_each_has(limits, call_seconds, seconds, capacity):
    fleet = Simulation(limits, call_seconds=call_seconds)
    for flow, tenant in ("a1", "b1", "c2"):
        fleet.add(flow, tenant=tenant, width=100)
    assert len(fleet.run(seconds).of("c")) == pytest.approx(len(fleet.calls) / 2, rel=0.15)


@CASES
def test_a_single_run_waits_for_a_few_calls_at_most_and_not_for_the_batch(limits, call_seconds, seconds, capacity):
    fleet = Simulation(limits, call_seconds=call_seconds)
    fleet.add("batch", width=200)
    fleet.add("single", weight=4, after=seconds / 10, every=seconds / 30)
    delays = [call[3] for call in fleet.run(seconds).of("single")]
    assert len(delays) >= 10
    assert max(delays) <= 0.3 + 5 * seconds / capacity


def test_a_parked_call_wakes_once():
    fleet = Simulation(Limits(rpm=60))
    fleet.add("burst", width=200, calls=1)
    assert (len(fleet.run(205).calls), fleet.parks <= 200) == (200, True)


@pytest.mark.parametrize(("rpm", "window"), [(1200, 1), (1200, 10), (600, 60)])
def test_an_undeclared_limit_is_learned_from_429s(rpm, window):
    fleet = Simulation(Limits(), Limits(rpm=rpm), window)
    fleet.add("batch", width=100)
    settled = len(fleet.run(600).of(since=240))
    assert settled >= 0.8 * rpm * 6
    assert sum(at >= 240 for at in fleet.refusals) <= 0.015 * settled


def test_one_stray_429_is_soon_forgotten():
    fleet = Simulation(Limits())
    fleet.traffic.slow_down(fleet.now, 1, fleet.now)
    fleet.add("batch", width=50)
    assert len(fleet.run(30).of(since=20)) >= 470
    assert fleet.traffic.brake is None


@pytest.mark.parametrize("cancelled", ["own", "other"])
def test_the_turns_of_cancelled_runs_go_to_those_that_are_left(cancelled):
    fleet = Simulation(Limits(rpm=120))
    fleet.add("own", width=100, calls=1)
    fleet.add("other", width=100 * (cancelled == "other"), calls=1)
    fleet.run(10).cancel_parked(cancelled)
    fleet.add("own", width=100, calls=1)
    assert len(fleet.run(45).of("own", since=15)) >= 56
