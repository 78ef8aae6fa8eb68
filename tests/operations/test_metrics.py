import re
import signal
from contextlib import aclosing, suppress
from datetime import UTC, datetime, timedelta

import httpx2
import pytest
import yaml
from sqlalchemy import text

from covey import metrics
from covey.store import Store, census, counters, schema
from covey.store.database import Contended, Unavailable
from covey.store.sql import Query
from covey.testing import Call, Failure
from tests.conftest import BOTH
from tests.harness import project
from tests.harness.project import Hold, bill, fan_out, steps
from tests.harness.services import ROOT
from tests.harness.waiting import until
from tests.operations.scraping import Scrape, scrape

KEY = "metrics-key-0123456789"
TOMORROW = datetime.now(UTC) + timedelta(days=1)
MAIN = "openai-chat:main"


@pytest.mark.parametrize("kind", BOTH)
def test_the_totals_of_all_processes_equal_the_providers_books_and_outlive_them(deploy, kind, model):
    deployment = deploy(kind)
    workers = deployment.start("--concurrency", 2, workers=2)
    before = scrape(deployment)
    assert [before("model_failures_total", model=MAIN, code="rate_limited"), before("recoveries_total")] == [0, 0]
    scripts = {
        "root": steps(fan_out("leaf", "leaf", "refused")),
        "leaf": steps([Call("add", {"a": 1, "b": 2}), Call("fail", {"how": "tool"})]),
        "refused": lambda _: Failure(400),
        "limited": lambda _: Failure(429, headers={"Retry-After": "0"}) if len(model.requests) == 1 else "ok",
    }
    model.script = lambda request: scripts[request.prompt](request)
    deployment.client.run("limited")
    for run in [deployment.client.submit("root") for _ in range(6)]:
        deployment.client.wait(run.id)
    deployment.client.cancel(deployment.client.submit("later", start_at=TOMORROW).id)
    for process in {*workers, deployment.api}:
        assert process.end(signal.SIGTERM) == 0
    deployment.start_api() if deployment.database_url else deployment.start_worker()

    now = scrape(deployment)
    assert now("spend_usd_total") == now("spend_usd_total", model=MAIN) == pytest.approx(float(bill(model)))
    assert now("tokens_total", type="input") == sum(tokens.input for _, tokens in model.billed)
    assert now("tokens_total", type="output") == sum(tokens.output for _, tokens in model.billed)
    assert [now("runs_ended_total", status=s) for s in ("succeeded", "failed", "cancelled")] == [19, 6, 1]
    assert [now("model_failures_total", code=code) for code in ("rate_limited", "model_rejected")] == [1, 6]
    assert now("step_seconds_count", kind="model") == now("step_seconds_bucket", kind="model", le="60.0")
    assert now("step_seconds_count", kind="model") == len(model.requests)
    assert (now("step_seconds_count", name="add"), now("tool_failures_total", tool="fail")) == (12, 12)
    assert now("step_seconds_sum", kind="model") > 0
    assert now("queue_seconds_count") >= 25
    assert now("http_responses_total", status="201") == 8


def test_gauges_show_the_backlog_the_waits_and_a_recovery_the_same_on_every_api(deploy, model):
    webhook = f'[webhooks.ops]\nurl = "{model.url}/none"\nsecret = "whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3"\n'
    deployment = deploy(config=project.config(model.url) + webhook, COVEY_METRICS_KEY=KEY)
    [worker] = deployment.start("--concurrency", 3)
    other_api = deployment.spawn("api", "--port", 0)
    hold, client = Hold(), deployment.client
    model.script = lambda _: hold.then("ok")
    client.submit("later", start_at=TOMORROW)
    client.wait(client.submit("poor", agent="dear", budget_usd="0.01").id)
    for priority in ("high", "normal", "normal"):
        client.submit("nobody serves it", queue="gpu", priority=priority)
    batch = client.submit_batch([f"row {n}" for n in range(10)], max_concurrency=2)
    until(lambda: len(model.requests) == 2)

    for url in (deployment.url, other_api.url):
        now = Scrape(httpx2.get(f"{url}/metrics", headers={"Authorization": f"Bearer {KEY}"}))
        assert [now("runs_queued", queue="gpu", priority=each) for each in ("high", "normal", "low")] == [1, 2, 0]
        assert now("oldest_queued_seconds", queue="default") == 0 < now("oldest_queued_seconds", queue="gpu") < 120
        assert [now("waits", kind=kind) for kind in ("timer", "budget", "approval")] == [1, 1, 0]
        assert now("oldest_wait_seconds", kind="budget") > 0 == now("timer_lag_seconds")
        assert [now(name, queue="default") for name in ("runs_running", "workers", "worker_slots")] == [2, 1, 3]
        assert (now("workers", queue="gpu"), now("batch_rows_pending"), now("redis_up")) == (0, 8, 1)
        assert now("webhook_backlog", webhook="ops") >= 1

    rules = (ROOT / "deploy/prometheus/alerts.yml").read_text()
    used = set(re.findall(r"covey_\w+", rules + (ROOT / "deploy/kubernetes/scaling.yaml").read_text()))
    served = set(re.findall(r"^# TYPE (\w+)", deployment.http.get("/metrics").text, re.M))
    assert used - served == set()
    assert served - set(re.findall(r"`(covey_\w+)`", (ROOT / "docs/monitoring.md").read_text())) == set()
    alerts = [rule["alert"] for rule in yaml.safe_load(rules)["groups"][0]["rules"]]
    assert re.findall(r"^### (Covey\w+)", (ROOT / "docs/runbook.md").read_text(), re.M) == alerts

    tenant_key = client.create_key("acme").key
    for path, key, status in [("metrics", "", 401), ("metrics", tenant_key, 403), ("v1/runs", KEY, 401)]:
        answer = httpx2.get(f"{deployment.url}/{path}", headers={"Authorization": f"Bearer {key}".strip()})
        assert answer.status_code == status

    worker.end()
    deployment.start_worker()
    hold.release()
    client.wait_batch(batch.id)
    assert until(lambda: scrape(deployment)("recoveries_total", reason="worker_lost")) == 2


@pytest.fixture(params=BOTH)
async def store(request, tmp_path):
    location = tmp_path / "db" if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()
    async with aclosing(Store(location)) as store:
        await schema.migrate(store)
        metrics.take()
        yield store


async def test_a_count_is_kept_once_when_its_transaction_is_repeated_or_its_saving_fails(store, monkeypatch):
    troubles = [Contended("a deadlock")]

    async def apply(_):
        metrics.RECOVERIES.add('odd " label')
        if troubles:
            raise troubles.pop()

    async def refuse(_):
        metrics.RECOVERIES.add("never")
        raise ValueError

    def unavailable(*_):
        raise Unavailable

    await store.write(apply)
    with suppress(ValueError):
        await store.write(refuse)
    monkeypatch.setattr(store, "write", unavailable)
    monkeypatch.setattr(store.database, "fetch", unavailable)
    await counters.save_counts(store)
    monkeypatch.undo()
    for _ in range(2):
        await counters.save_counts(store)
    assert await counters.read_totals(store) == {("covey_recoveries", 'odd " label'): 1}


@pytest.mark.parametrize("name", census.QUERIES)
async def test_a_scrape_reads_only_indexes_of_unfinished_work(store, name):
    dialect = "postgresql" if isinstance(store.location, str) else "sqlite"
    sql, _ = census.QUERIES[name].compiled(dialect)
    rows = await store.fetch(Query(text(f"EXPLAIN {'QUERY PLAN' * (dialect == 'sqlite')} {sql}")))
    plan = " ".join(row[-1] for row in rows)
    partial = {
        i.name
        for t in counters.counters.metadata.tables.values()
        for i in t.indexes
        if i.kwargs["sqlite_where"] is not None
    }
    assert partial & set(re.findall(r"\w+", plan)), plan
