import pytest

from tests.harness.billing.anthropic import Anthropic
from tests.harness.billing.provider import PRICE
from tests.harness.project import Hold
from tests.harness.waiting import until
from tests.tenants.conftest import Tenant, furnish, refusal, script, tables_with

ACCOUNTS = {"ledger", "rollup_spend"}


def test_deleting_a_user_leaves_only_what_they_cost(service, model, provider):
    tenant, namesake, user = Tenant(service, "leaving"), Tenant(service, "staying"), 'gone/"é%_user'
    earlier = set(provider.access)
    ids = furnish(tenant, user, "forgotten")
    grants = [provider.access[token] for token in provider.access.keys() - earlier]
    kept = furnish(tenant, "neighbour", "remembered"), furnish(namesake, user, "remembered")
    hold, private = Hold(), {"user": user, "output_schema": {"title": "forgotten"}, "accounts": {"r": "forgotten"}}
    tenant.client.run("spread it", goal="be forgotten", max_turns=2, **private)
    tenant.client.run("fail", session_id=ids["session_id"], **private)
    batch = tenant.client.wait_batch(tenant.client.submit_batch(["fail"], **private).id)
    tenant.client.wait_batch(tenant.client.retry_batch(batch.id, template="fail again {input}").id)
    model.script = lambda request: (
        hold.then("late forgotten") if request.prompt.startswith("child") else script(request)
    )
    asked, _ = len(model.requests), tenant.client.submit("spread forgotten", user=user)
    until(lambda: len(model.requests) == asked + 2)
    spent = tenant.client.costs()[0].cost_usd
    assert len(tables_with(service, "forgotten")) >= 10

    deleted = tenant.client.delete_user(user)
    hold.release()
    counts = {"runs": 6, "sessions": 3, "batches": 2, "schedules": 1, "files": 1, "connections": 1}
    assert deleted.model_dump(exclude_none=True) == {"user": user, "schedules_in_config": [], **counts}
    assert tables_with(service, "forgotten") == set()
    assert tables_with(service, ids["run_id"]) == {"ledger"}
    assert grants and all(grant.revoked for grant in grants)
    assert tenant.client.costs()[0].cost_usd == spent
    assert set(tenant.client.delete_user(user).model_dump(include=set(counts)).values()) == {0}

    model.script = script
    for owner, name, theirs in zip((tenant, namesake), ("neighbour", user), kept, strict=True):
        assert owner.client.batch(theirs["batch_id"]).status == "waiting"
        assert owner.client.run("hello", session_id=theirs["session_id"], files=[theirs["file_id"]]).error is None
        assert owner.client.run("read it", agent="linked", user=name).status == "succeeded"
    model.requests.clear()
    namesake.client.run("fail", **private)  # The API has stored this very definition before.
    assert "forgotten" in str(model.requests[0].body)
    namesake.client.delete_user(user)
    assert {"ledger"} <= tables_with(service, "é%_user") <= ACCOUNTS
    assert tenant.client.run("read it", agent="linked", user=user).waits[0].kind == "connection"


def test_a_user_with_more_than_a_chunk_of_everything_is_deleted_whole(service):
    tenant = Tenant(service, "hoarding")
    for _ in range(210):
        tenant.client.create_session(user="hoarder", metadata={"note": "hoarded"})
    tenant.client.submit_batch(["ask hoarded"] * 500, user="hoarder", max_concurrency=210, priority="low")
    deleted = tenant.client.delete_user("hoarder")
    assert (deleted.sessions, deleted.batches) == (210, 1)
    assert tenant.client.runs().data == tenant.client.waits().data == []
    until(lambda: not tables_with(service, "hoarded"))


def test_no_name_means_no_deletion(service):
    tenant = Tenant(service, "nameless")
    run = tenant.client.run("go")
    for name in ("", "%00", "x" * 256):
        assert refusal(tenant.http.delete(f"/v1/users/{name}")) == (422, "invalid_request")
    assert tenant.client.get(run.id) == run


@pytest.mark.parametrize("service", ["postgresql"], indirect=True)
def test_the_command_asks_first_and_names_a_schedule_that_only_the_config_can_remove(service):
    client, command = Tenant(service, "initech").client, ("--tenant", "initech", "users", "delete", "declared-user")
    run = client.run("go", user="declared-user")
    assert service.command(*command, input="n\n").returncode == 1
    assert client.get(run.id) == run
    done = service.command(*command, input="y\n")
    assert "runs 1" in done.stdout
    assert "The schedule declared still acts for this user" in done.stderr
    assert client.runs(user="declared-user").data == []


def test_a_request_in_a_providers_batch_loses_its_text_and_is_still_paid_for(deploy):
    with Anthropic() as anthropic:
        anthropic.holds, agent = True, '[agents.default]\nmodel = "batched"'
        deployment = deploy(config=anthropic.config("batched", PRICE) + agent)
        deployment.start()
        kept = deployment.command("run", "words of bo", "--economy", "--finish-by", "30h", "--detach").stdout.strip()
        deployment.client.submit("words of ana", user="ana", economy=True)
        until(lambda: sum(len(job.requests) for job in anthropic.open_jobs) == 2)
        until(lambda: all(tables_with(deployment, name) for name in anthropic.jobs), "the batch to be recorded")
        deployment.client.delete_user("ana")
        assert tables_with(deployment, "words of ana") == set()
        assert "batched_calls" in tables_with(deployment, "words of bo")
        for job in anthropic.open_jobs:
            anthropic.work(job, len(job.requests))
        anthropic.holds = False
        assert deployment.client.wait(kept).status == "succeeded"
        until(lambda: deployment.client.costs()[0].cost_usd == anthropic.usd)
