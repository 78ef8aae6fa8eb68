"""The rules of rate limiting, in simulated time."""

import math

import pytest

from covey_workers.limits.traffic import Go, Limits
from tests.workers.fleet import Bucket, Fixed, Fleet, Sliding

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
    fleet = Fleet(limits, call_seconds=call_seconds)
    fleet.add("wide", width=200)
    fleet.add("late", width=30, after=1)
    fleet.run(seconds)
    assert len(fleet.calls) >= 0.94 * capacity
    assert len(fleet.refusals) <= 0.01 * capacity
    assert fleet.most_in_flight <= (limits.max_concurrency or 1000)
    assert len(fleet.of("late")) == pytest.approx(len(fleet.calls) / 2, rel=0.12)


@CASES
def test_tenants_share_equally_however_many_batches_each_has(limits, call_seconds, seconds, capacity):
    fleet = Fleet(limits, call_seconds=call_seconds)
    for flow, tenant in ("a1", "b1", "c2"):
        fleet.add(flow, tenant=tenant, width=100)
    assert len(fleet.run(seconds).of("c")) == pytest.approx(len(fleet.calls) / 2, rel=0.15)


@CASES
def test_a_single_run_waits_for_a_few_calls_at_most_and_not_for_the_batch(limits, call_seconds, seconds, capacity):
    fleet = Fleet(limits, call_seconds=call_seconds)
    fleet.add("batch", width=200)
    fleet.add("single", weight=4, after=seconds / 10, every=seconds / 30)
    delays = [call[3] for call in fleet.run(seconds).of("single")]
    assert len(delays) >= 10
    assert max(delays) <= 0.3 + 5 * seconds / capacity


def test_a_parked_call_wakes_once():
    fleet = Fleet(Limits(rpm=60))
    fleet.add("burst", width=200, calls=1)
    assert (len(fleet.run(205).calls), fleet.parks <= 200) == (200, True)


def with_no_limit_declared(provider, minutes, **options):
    """From the third minute on, the share of the provider's limit that is used, and of calls that are refused."""
    fleet = Fleet(Limits(), provider, call_seconds=min(0.5, 9000 / provider.per_minute), **options)
    taken = len(fleet.add("batch", width=300).run(60 * minutes).of(since=120))
    return taken / provider.per_minute / (minutes - 2), sum(at >= 120 for at in fleet.refusals) / taken


@pytest.mark.parametrize(("kind", "seconds"), [(Sliding, 10), (Bucket, 60), (Fixed, 60)])
@pytest.mark.parametrize(("rpm", "minutes", "seeds"), [(60, 10, 3), (1200, 3, 3), (6000, 3, 1)])
def test_an_undeclared_limit_is_learned_from_429s_in_two_minutes(kind, seconds, rpm, minutes, seeds):
    for seed in range(seeds):
        used, refused = with_no_limit_declared(kind(rpm, seconds), minutes, seed=seed)
        assert (used >= 0.9, refused < 0.01) == (True, True), (seed, used, refused)


@pytest.mark.parametrize(
    ("provider", "retry_after"),
    [(Sliding(600, 60), float), (Sliding(600, 10), math.ceil), (Sliding(600, 10), lambda _: 0.5)],
    ids=["sliding minute", "whole seconds", "no Retry-After"],
)
def test_it_is_also_learned_from_a_provider_that_tells_less(provider, retry_after):
    used, refused = with_no_limit_declared(provider, 6, retry_after=retry_after)
    assert (used >= 0.88, refused < 0.01) == (True, True), (used, refused)


@pytest.mark.parametrize("meanwhile", [Bucket(1800, 60), lambda *_: 1], ids=["raised", "after an outage"])
def test_a_learned_limit_is_outgrown(meanwhile):
    fleet = Fleet(Limits(), Bucket(600, 60)).add("batch", width=100).run(180)
    fleet.provider = meanwhile
    fleet.run(240).provider = Bucket(1800, 60)
    assert len(fleet.run(540).of(since=480)) >= 0.9 * 1800


def test_one_stray_429_is_soon_forgotten():
    fleet = Fleet(Limits())
    fleet.timeline.slow_down(Go(0, fleet.now), 1, fleet.now)
    assert len(fleet.add("batch", width=50).run(22).of(since=12)) >= 470
    assert fleet.run(65).timeline.brake is None


@pytest.mark.parametrize("cancelled", ["own", "other"])
def test_the_turns_of_cancelled_runs_go_to_those_that_are_left(cancelled):
    fleet = Fleet(Limits(rpm=120))
    fleet.add("own", width=100, calls=1)
    fleet.add("other", width=100 * (cancelled == "other"), calls=1)
    fleet.run(10).cancel_parked(cancelled)
    fleet.add("own", width=100, calls=1)
    assert len(fleet.run(45).of("own", since=15)) >= 56
