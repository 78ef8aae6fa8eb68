"""Many runs are retried at once."""

import asyncio
import json

import pytest

from covey.store import endings, retries
from covey.store.submissions import submit_run
from covey.testing import Failure
from covey.types.retries import RetryRequest
from tests.harness.runs import NEW
from tests.store.conftest import commits, location, store  # noqa: F401
from tests.tenants.conftest import Tenant, refusal


def test_the_runs_that_match_go_on_and_no_others(service, model):
    client = Tenant(service, "outage").client
    model.script = lambda request: Failure(404 if request.prompt == "other" else 401)
    before = client.run("go")
    first, second, other = client.run("go"), client.run("go", user="bo"), client.run("other")
    session = client.create_session().id
    overtaken, last = client.run("go", session_id=session), client.run("go", session_id=session)
    batch = client.wait_batch(client.submit_batch(["go"]).id)
    cancelled = client.cancel(client.submit("go", start_at="2030-01-01T00:00:00Z").id)

    def matching(since=first.created_at, **filters):
        return client.retry_runs(since, dry_run=True, **filters).retried

    assert matching("1h") == [run.id for run in (before, first, second, other, overtaken, last)]
    assert matching("1h", until=first.created_at) == [before.id]
    assert matching(user="bo") == [second.id]
    assert matching(agent="capped") == []
    assert matching(error_codes=["cancelled", other.error.code]) == [other.id, cancelled.id]
    model.script = lambda _: "ok"
    result = client.retry_runs(first.created_at, error_codes="model_auth")
    assert result.retried == [first.id, second.id, last.id]
    assert [(each.run_id, each.reason.code) for each in result.skipped] == [(overtaken.id, "not_retryable")]
    assert [client.wait(run_id).output for run_id in result.retried] == ["ok"] * 3
    assert [client.get(run.id) for run in (before, other, cancelled)] == [before, other, cancelled]
    assert client.batch(batch.id).counts["failed"] == 1


async def test_pages_meet_each_run_once_even_if_it_ends_again_at_once(store):  # noqa: F811
    ids = await asyncio.gather(*(submit_run(store, NEW) for _ in range(retries.PAGE + 5)))
    asked, seen = RetryRequest(since="1h", error_codes=["cancelled"]), []
    for _ in range(2):
        await asyncio.gather(*(endings.cancel_run(store, "default", run_id, None) for run_id in ids))
        page = await retries.retry_matching(store, "default", asked, lambda _: None)
        seen, asked.cursor = seen + page.retried, page.next_cursor
    assert (seen, asked.cursor) == (ids, None)


@pytest.mark.parametrize("since", [None, 2027, "2027", "yesterday", "0s", "5 weeks", True])
def test_a_bulk_retry_must_say_since_when(covey, since):
    response = covey.http.post("/v1/runs/retry", json={} if since is None else {"since": since})
    assert (*refusal(response), response.json()["detail"][:6]) == (422, "invalid_request", "since:")


def test_the_command_runs_them_to_their_end_with_no_server(deploy, model):
    deployment = deploy("sqlite")
    deployment.start()
    model.script = lambda _: Failure(401)
    runs = [deployment.client.run(prompt) for prompt in ("mended", "broken")]
    deployment.api.end()
    model.script = lambda request: "ok" if request.prompt == "mended" else Failure(401)
    done = deployment.command("runs", "retry", "--since", "1h", "--error-code", "model_auth")
    assert (done.returncode, done.stdout) == (1, f"{runs[0].id} succeeded\n{runs[1].id} failed model_auth\n")
    listed = deployment.command("runs", "retry", "--since", "1h", "--dry-run", "--json")
    assert json.loads(listed.stdout)["retried"] == [runs[1].id]
    assert deployment.command("runs", "retry", runs[1].id, "--since", "1h").returncode == 2
