"""One tenant looks for another's things, on every route that the API publishes."""

import re

import pytest

from covey import ApiError
from tests.tenants.conftest import Tenant, furnish, refusal

TOP_UP = {"budget_usd": 400}
BODIES = {
    "/v1/waits/{wait_id}/resolve": {"action": "approve"},
    "/v1/budgets/{budget_id}": TOP_UP,
    "/v1/runs/{run_id}/budget": TOP_UP,
    "/v1/batches/{batch_id}/budget": TOP_UP,
    "/v1/schedules/{schedule}/backfill": {"from": "2020-02-01T00:00:00Z", "to": "2020-02-02T00:00:00Z"},
}
OPERATORS = ("/v1/keys", "/v1/workers")
NAMED_BY_EACH_TENANT = "/v1/users/{user}"


def routes_of(deployment):
    """Those that read come first, and those that delete last."""
    paths = deployment.http.get("/openapi.json").json()["paths"]
    found = [(method.upper(), path) for path in paths if path.startswith("/v1/") for method in paths[path]]
    return sorted(found, key=lambda route: (route[0] != "GET", route[0] == "DELETE"))


def send(tenant, method, path, ids):
    unknown = set(re.findall(r"\{(\w+)\}", path)) - set(ids)
    assert not unknown, f"{method} {path} is not checked. Have `furnish` make an object for {unknown}."
    return tenant.http.request(method, path.format(**ids), json=None if method == "GET" else BODIES.get(path, {}))


def test_another_tenants_object_is_a_404_on_every_route(service):
    acme, globex = Tenant(service, "acme"), Tenant(service, "globex")
    ids = furnish(acme, "ana", "walked") | {"name": "private"}
    absent = {name: value[:-4] + "0000" for name, value in ids.items()}
    routes = [
        (method, path)
        for method, path in routes_of(service)
        if "{" in path and not path.startswith(OPERATORS) and path != NAMED_BY_EACH_TENANT
    ]
    assert len(routes) > 35
    for route in routes:
        foreign, missing = send(globex, *route, ids), send(globex, *route, absent).text
        assert refusal(foreign) == (404, "not_found"), route
        for name, value in absent.items():
            missing = missing.replace(value, ids[name])
        assert foreign.text == missing, f"{route} tells that the object exists"
    assert globex.http.get("/v1/schedules/walked").status_code == 404
    counts = globex.client.delete_user("ana").model_dump(exclude={"user", "schedules_in_config", "arcade_error"})
    assert set(counts.values()) == {0}
    assert acme.client.batch(ids["batch_id"]).status == "waiting"
    # The very same requests reach their objects for the owner, so it was the tenant that kept the other out.
    for route in routes:
        assert send(acme, *route, ids).status_code in (200, 201, 409), route


def test_no_list_shows_another_tenants_things(service):
    owner, other = Tenant(service, "listed"), Tenant(service, "unlisted")
    ids = furnish(owner, "lister", "enlisted")
    lists = [path for method, path in routes_of(service) if method == "GET" and "{" not in path]
    queries = [
        {},
        {"user": "lister", "include_subagents": True, "group_by": "tenant,user,batch,schedule"},
        {"session_id": ids["session_id"]},
        {"schedule_id": ids["schedule"]},
    ]

    def seen_by(http):
        return " ".join(http.get(path, params=query).text for path in lists for query in queries)

    signs = ["enlisted", '"tenant":"listed"', *(ids[name] for name in ids.keys() - {"call_id"})]
    mine, theirs = seen_by(owner.http), seen_by(other.http)
    assert [sign for sign in signs if sign not in mine] == []
    assert [sign for sign in signs if sign in theirs] == []
    assert other.client.servers(user="lister")[0].status == "unknown"
    assert other.client.retry_runs("1d", dry_run=True).retried == []
    assert len(owner.client.retry_runs("1d", dry_run=True).retried) == 1


def test_an_id_in_a_body_reaches_no_further_than_one_in_a_path(service):
    owner, other = Tenant(service, "bodied"), Tenant(service, "bodiless")
    ids = furnish(owner, "ana", "bodily")
    files, own_session = {"files": [ids["file_id"]]}, other.client.create_session().id
    for path, body, expected in [
        ("/v1/runs", {"input": "go", "session_id": ids["session_id"]}, (404, "not_found")),
        ("/v1/runs", {"input": "go", **files}, (422, "unknown_file")),
        ("/v1/runs", {"input": "go", "session_id": own_session, **files}, (422, "unknown_file")),
        ("/v1/batches", {"inputs": ["go"], **files}, (422, "unknown_file")),
        ("/v1/schedules", {"name": "s", "cron": "0 0 1 1 *", "input": "go", **files}, (422, "unknown_file")),
        ("/v1/sessions", {"from_run": ids["run_id"]}, (404, "not_found")),
        (f"/v1/sessions/{own_session}/fork", {"from_run": ids["run_id"]}, (404, "not_found")),
        ("/v1/connections", {"server": "private"}, (404, "not_found")),
    ]:
        assert refusal(other.http.post(path, json=body)) == expected, (path, body)
    own_run = other.client.run("read it", agent="linked", user="ana")
    assert own_run.waits[0].kind == "connection", "It used the connection of another tenant's user of that name"
    assert other.http.get(f"/v1/runs/{own_run.id}/outputs/{ids['call_id']}").status_code == 404


def test_equal_keys_names_and_rows_of_two_tenants_are_different_things(service):
    def make(client):
        return {
            client.submit("go", idempotency_key="same").id,
            client.create_session(idempotency_key="same").id,
            client.submit_batch(["go"], reattach=True, idempotency_key="same").id,
            client.set_schedule("same", "0 0 1 1 *", "go").id,
        }

    left, right = Tenant(service, "left").client, Tenant(service, "right").client
    assert make(left) == make(left)
    assert not make(left) & make(right)


def test_a_tenant_has_only_the_agents_and_servers_that_are_granted_to_it(service, provider):
    acme, globex = Tenant(service, "acme").client, Tenant(service, "globex").client
    assert {agent.name for agent in acme.agents()} - {agent.name for agent in globex.agents()} == {"private"}
    assert [[server.name for server in client.servers()] for client in (acme, globex)] == [["r", "private"], ["r"]]
    with pytest.raises(ApiError, match="there is no agent 'private'") as refused:
        globex.submit("go", agent="private")
    assert "private" not in refused.value.detail.partition("Choose from")[2]
    contacts = len(provider.headers)
    run = globex.run("go", agent="prying")
    assert (run.waits, len(provider.headers)) == ([], contacts)
    assert acme.run("go", agent="prying").waits[0].server == "private"


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"model": "openai-chat:gpt-5"}, "Choose from: main, spare."),
        ({"model": "reserved"}, "Choose from: main, spare."),
        ({"model": "unheard-of"}, "Choose from: main, spare."),
        ({"queue": "private"}, "only on the queue 'default'"),
    ],
    ids=str,
)
def test_only_the_operator_names_a_model_or_a_queue_that_the_agent_does_not_offer(service, fields, named):
    tenant = Tenant(service, "default")
    session, batch = tenant.client.create_session().id, tenant.client.submit_batch(["go"]).id
    requests = [
        ("POST", "/v1/runs", {"input": "go"}),
        ("POST", "/v1/runs", {"input": "go", "session_id": session}),
        ("POST", "/v1/batches", {"inputs": ["go"]}),
        ("POST", "/v1/schedules", {"name": "s", "cron": "0 0 1 1 *", "input": "go"}),
    ]
    if "model" in fields:
        requests += [
            ("POST", "/v1/sessions", {}),
            ("PATCH", f"/v1/sessions/{session}", {}),
            ("POST", f"/v1/sessions/{session}/fork", {}),
            ("POST", f"/v1/batches/{batch}/retry", {}),
        ]
    for method, path, body in requests:
        response = tenant.http.request(method, path, json=body | fields)
        assert (response.status_code, named in response.text) == (422, True), (path, response.text)
    assert tenant.client.run("go", model="spare", queue="default").status == "succeeded"
    assert service.client.run("go", model="reserved").status == "succeeded"


def test_only_the_operator_raises_a_budget_past_what_the_config_says(service):
    tenant = Tenant(service, "initech")
    capped, free = tenant.client.run("go", agent="capped", budget_usd=1), tenant.client.run("go", budget_usd=1)
    [monthly] = tenant.client.budgets().data
    scheduled = tenant.client.wait(tenant.client.run_schedule("declared").run_id).waits[0]
    for path, most in [
        (f"/v1/budgets/{monthly.id}", "500"),
        (f"/v1/runs/{capped.id}/budget", "2"),
        (f"/v1/budgets/{tenant.client.run('go', agent='capped').id.replace('run', 'budget')}", "2"),
        (f"/v1/budgets/{scheduled.budget_id}", "0.000001"),
    ]:
        assert tenant.http.post(path, json={"budget_usd": most}).status_code == 200
        assert refusal(tenant.http.post(path, json={"budget_usd": 501})) == (403, "operator_only")
        assert service.http.post(path, json={"budget_usd": 501}, headers={"Covey-Tenant": "initech"}).status_code == 200
    assert tenant.client.set_run_budget(free.id, 1000).budget_usd == 1000


def test_the_operator_sees_one_tenant_at_a_time_but_for_costs_by_tenant(service):
    tenant = Tenant(service, "billed")
    run, _ = tenant.client.run("go"), service.client.run("go")
    path, as_billed = f"/v1/runs/{run.id}", {"Covey-Tenant": "billed"}
    assert [service.http.get(path, headers=each).status_code for each in ({}, as_billed)] == [404, 200]
    assert refusal(Tenant(service, "nosy").http.get(path, headers=as_billed)) == (403, "operator_only")
    assert refusal(service.http.get(path, headers={"Covey-Tenant": ""})) == (422, "invalid_request")

    def costs(client):
        return {cost.group["tenant"]: cost.cost_usd for cost in client.costs(group_by="tenant")}

    assert costs(tenant.client) == {"billed": run.cost_usd}
    assert costs(service.client)["billed"] == run.cost_usd
    assert service.client.costs()[0].cost_usd == costs(service.client)["default"]


def test_a_read_only_key_reads_all_of_its_tenant_but_changes_nothing_and_gets_no_link(service):
    full, reader = Tenant(service, "watched"), Tenant(service, "watched", "read")
    ids = furnish(full, "ana", "watchful") | {"name": "r", "user": "ana", "key_id": full.key.id}
    run = full.client.run("read it", agent="linked", user="bo")
    batch = full.client.wait_batch(full.client.submit_batch(["read it"], agent="linked", user="bo").id)
    linked = {**ids, "run_id": run.id, "batch_id": batch.id}
    with_links = []
    for method, path in routes_of(service):
        if method != "GET" and path not in ("/v1/schedules/preview", "/v1/sign-in-links"):
            assert refusal(send(reader, method, path, ids)) == (403, "read_only_key"), path
            continue
        assert send(reader, method, path, ids).status_code == send(full, method, path, ids).status_code, path
        if not path.endswith("/events"):  # The stream of a run that waits does not end.
            assert "/connect/" not in send(reader, method, path, linked).text, path
            with_links += [path] * ("/connect/" in send(full, method, path, linked).text)
    assert {"/v1/runs", "/v1/runs/{run_id}", "/v1/waits", "/v1/batches", "/v1/batches/{batch_id}"} <= set(with_links)


def test_the_operators_routes_refuse_every_other_key(service):
    tenant = Tenant(service, "default")
    routes = [route for route in routes_of(service) if route[1].startswith(OPERATORS)]
    assert len(routes) >= 4
    for route in routes:
        assert refusal(send(tenant, *route, {"key_id": tenant.key.id})) == (403, "operator_only"), route
