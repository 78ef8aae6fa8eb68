import asyncio
import signal
import time
from itertools import pairwise

from covey.testing import Failure, Reply, Tokens
from tests.harness.project import Hold
from tests.harness.waiting import until


def completed(client, count, **options):
    batch = client.wait_batch(client.submit_batch([str(n) for n in range(count)], **options).id)
    assert batch.counts["succeeded"] == count
    return batch


def lasted(requests):
    return requests[-1].received_at - requests[0].received_at


class Crowd:
    def __init__(self):
        self.now = self.most = 0

    async def __call__(self, request):
        self.now += 1
        self.most = max(self.most, self.now)
        await asyncio.sleep(0.05)
        self.now -= 1
        return "ok"


def test_tokens_are_settled_after_each_call(covey, model):
    model.script = lambda _: Reply("ok", tokens=Tokens(1500, 500))
    completed(covey.client, 10, model="metered")
    assert lasted(model.requests) >= 8 * 2000 / 10_000


def test_a_run_far_back_in_line_parks_and_says_why(covey, model):
    first, second = (covey.client.submit("x", model="rare") for _ in range(2))
    waits = until(lambda: covey.client.get(second.id).waits + covey.client.get(first.id).waits)
    assert [wait.kind for wait in waits] == ["rate_limit"]
    assert {covey.client.wait(run.id).status for run in (first, second)} == {"succeeded"}
    assert lasted(model.requests) >= 3.9
    assert len(covey.events(covey.client.get(waits[0].run_id), "model.deferred")) == 1


def test_a_429_with_no_retry_after_slows_every_run(covey, model):
    model.script = lambda _: Failure(429) if len(model.requests) == 1 else "ok"
    covey.client.run("first", model="crowded")
    completed(covey.client, 4, model="crowded")
    assert lasted(model.requests) >= 1.5


def test_workers_share_the_limits_through_a_redis_restart_and_a_dead_workers_calls(deploy, redis, model):
    deployment = deploy()
    workers, client = deployment.start("--concurrency", 8, workers=2), deployment.client
    completed(client, 40)  # A worker's first call leaves late, which would shorten the span below.
    model.requests.clear()
    completed(client, 30, model="paced")
    assert lasted(model.requests) >= 2.7
    assert sorted(b.received_at - a.received_at for a, b in pairwise(model.requests))[14] > 0.08

    redis.restart(empty=True)
    model.script = crowd = Crowd()
    completed(client, 40, model="narrow")
    assert crowd.most == 3

    model.requests.clear()
    model.script = lambda _: Hold().then("never")
    runs = [client.submit("x", model="narrow") for _ in range(3)]
    until(lambda: len(model.requests) == 3)
    for worker in workers:
        worker.end(signal.SIGKILL)
    model.script, killed_at = lambda _: "ok", time.time()
    deployment.start_worker()
    assert {client.wait(run.id).status for run in runs} == {"succeeded"}
    assert model.requests[3].received_at > killed_at + 5


def test_a_retry_does_not_wait_behind_cancelled_rows_and_a_rows_clock_stops_while_it_is_parked(covey, model):
    client = covey.client
    batch = client.submit_batch([str(n) for n in range(600)], model="paced", max_concurrency=600, timeout=3)
    until(lambda: client.batch(batch.id).counts["waiting"] > 500)
    client.cancel_batch(batch.id)
    ids = [row.id for row in client.results(batch.id, "cancelled")][-45:]
    client.retry_batch(batch.id, ids=ids)
    assert client.wait_batch(batch.id, 30).status == "completed"
    assert [row.status for row in client.results(batch.id) if row.id in ids] == ["succeeded"] * 45
