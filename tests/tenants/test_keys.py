import json
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from covey import ApiError, Client
from tests.harness.project import Hold
from tests.harness.waiting import until
from tests.tenants.conftest import Tenant, refusal, tables_with


def test_a_key_is_shown_once_and_kept_nowhere(service):
    made = service.client.create_key("shown", scope="read", name="reports")
    assert service.client.keys(tenant="shown").data[0].last_used_at is None
    me = Client(service.url, made.key).me()
    assert dict(me) == {"tenant": "shown", "scope": "read", "operator": False, "key_id": made.id}
    assert dict(service.client.me()) == {"tenant": "default", "scope": "full", "operator": True, "key_id": None}
    [listed] = service.client.keys(tenant="shown").data
    assert (listed.name, listed.hint, listed.last_used_at is None) == ("reports", made.key[-4:], False)
    mistaken = service.http.delete(f"/v1/keys/{made.key}")
    assert mistaken.status_code == 404
    assert made.key not in service.http.get("/v1/keys").text + mistaken.text + service.logs
    assert (tables_with(service, made.key), tables_with(service, made.id)) == (set(), {"api_keys"})
    assert refusal(service.http.get("/v1/me", headers={"Authorization": f"Bearer {made.id}"})) == (401, "unauthorized")


@pytest.mark.parametrize("tenant", ["", "*", "a b", "x" * 65, None])
def test_a_tenants_name_is_checked(service, tenant):
    assert refusal(service.http.post("/v1/keys", json={"tenant": tenant})) == (422, "invalid_request")


@pytest.mark.parametrize("service", ["postgresql"], indirect=True)
def test_a_revoked_key_fails_at_once_on_every_api_process_and_its_runs_go_on(service, model):
    second, tenant, hold = service.spawn("api", "--port", 0), Tenant(service, "revoked"), Hold()
    model.script = lambda _: hold.then("ok")
    clients = [tenant.client, Client(second.url, tenant.key.key)]
    runs = [client.submit("go") for client in clients]
    revoked = service.client.revoke_key(tenant.key.id)
    for client in clients:
        with pytest.raises(ApiError, match="valid API key"):
            client.me()
    assert service.client.revoke_key(tenant.key.id).revoked_at == revoked.revoked_at is not None
    hold.release()
    assert [Tenant(service, "revoked").client.wait(run.id).output for run in runs] == ["ok", "ok"]
    second.end()


@pytest.mark.parametrize("service", ["sqlite"], indirect=True)
def test_a_stream_and_a_long_poll_do_not_outlast_their_key(service, model):
    tenant, hold = Tenant(service, "streaming"), Hold()
    model.script = lambda _: hold.then("the answer")
    run = tenant.client.submit("go")
    until(lambda: model.requests)
    with ThreadPoolExecutor() as pool, tenant.http.stream("GET", f"/v1/runs/{run.id}/events") as stream:
        lines = stream.iter_lines()
        assert any("run.started" in line for line in lines)
        poll = pool.submit(tenant.http.get, f"/v1/runs/{run.id}", params={"wait": 1.5})
        tenant.client.me()
        service.client.revoke_key(tenant.key.id)
        assert refusal(poll.result()) == (401, "unauthorized")
        Client(service.url, service.api_key, tenant="streaming").wait(run.id, timeout=1.1)  # A second's grace.
        hold.release()
        with pytest.raises(httpx2.RemoteProtocolError):
            assert not any("the answer" in line for line in lines)


@pytest.mark.parametrize("service", ["postgresql"], indirect=True)
def test_the_commands_make_use_and_revoke_a_key(service):
    key = service.command("keys", "create", "typed", "--name", "laptop").stdout.strip()
    run = json.loads(service.command("run", "go", "--json", COVEY_API_KEY=key).stdout)
    assert run["tenant"] == "typed"
    assert run["id"] in service.command("--tenant", "typed", "runs", "list").stdout
    assert service.command("--tenant", "", "runs", "list").returncode == 2
    [_, row] = service.command("keys", "list", "--tenant", "typed").stdout.splitlines()
    assert row.split()[1:5] == ["typed", "full", "laptop", f"…{key[-4:]}"]
    assert service.command("keys", "revoke", row.split()[0]).returncode == 0
    refused = service.command("keys", "whoami", COVEY_API_KEY=key)
    assert (refused.returncode, "valid API key" in refused.stderr) == (2, True)
