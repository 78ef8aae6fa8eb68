import json
from itertools import pairwise

import httpx2
import pytest

from tests.conftest import BOTH
from tests.harness.project import Hold
from tests.harness.waiting import until


@pytest.mark.parametrize("kind", BOTH)
def test_one_slot_takes_runs_by_priority_then_age_with_no_idle_gaps(deploy, kind, model):
    deployment = deploy(kind)
    deployment.start("--concurrency", 1)
    hold = Hold()
    model.script = lambda _: hold.then("ok")
    deployment.client.submit("first")
    until(lambda: model.requests)
    order = ["high", "normal", "low"]
    runs = [deployment.client.submit(f"run {n}", priority=order[-n % 3]) for n in range(50)]
    hold.release()
    runs = [deployment.client.wait(run.id) for run in runs]
    expected = sorted(runs, key=lambda run: order.index(run.priority))
    assert [request.prompt for request in model.requests[1:]] == [run.input for run in expected]
    # A gap would be one of Celery's polling intervals, a second or more, after every run.
    gaps = sorted((b.started_at - a.finished_at).total_seconds() for a, b in pairwise(expected))
    assert 0 <= gaps[0] <= gaps[len(gaps) // 2] < 0.4


def test_a_run_on_a_named_queue_waits_for_a_worker_of_that_queue(deploy):
    deployment = deploy()
    deployment.start()
    special = deployment.client.submit("go", queue="gpu")
    assert deployment.client.run("go").output == "ok"
    assert deployment.client.get(special.id).status == "queued"
    deployment.start_worker("--queues", "gpu", "--concurrency", 3)
    assert deployment.client.wait(special.id).output == "ok"
    assert [(w.queues, w.concurrency) for w in deployment.client.workers()] == [(["default"], 200), (["gpu"], 3)]


def test_flower_shows_each_stretch_as_a_task_behind_a_login_and_changes_nothing(deploy):
    deployment = deploy()
    deployment.start()
    url = deployment.spawn("flower", "--port", 0).url
    assert url.startswith("http://127.0.0.1:")
    assert httpx2.get(f"{url}/api/tasks").status_code == 401
    flower = httpx2.Client(base_url=url, auth=("covey", deployment.api_key))

    def shown():
        run = deployment.client.run("go")  # Workers send events only once Flower has asked them to.
        return [
            task
            for task in flower.get("/api/tasks").json().values()
            if task["state"] == "SUCCESS" and task["name"] and run
        ]

    task = until(shown)[0]
    assert task["name"] == "covey.execute"
    assert deployment.client.get(task["args"].split("'")[1]).status == "succeeded"
    assert flower.post(f"/api/worker/shutdown/{task['worker']}").status_code == 403
    workers = until(lambda: flower.get("/api/workers", params={"refresh": 1}).json())
    assert "redis-password" not in json.dumps(workers) + flower.get("/broker").text + flower.get("/").text
