"""Sessions, tenants, scopes and forged forms."""

import re

import pytest

from covey.testing import Call
from covey_api.pages.dashboard import ROUTERS
from tests.dashboard.conftest import on_both
from tests.dashboard.site import Visitor, text_of
from tests.harness.project import steps


def routes(method, **ids):
    """Every path of the dashboard behind sign-in, so that a new page cannot be forgotten here."""
    for route in (route for router in ROUTERS for route in router.routes if method in route.methods):
        if not route.path.startswith(("/static", "/sign-in")):
            actions = route.endpoint.__annotations__.get("action")
            for action in actions.__args__ if actions else [None]:
                yield (
                    route.path,
                    re.sub(
                        r"{(\w+)(:path)?}",
                        lambda m, a=action: a if m[1] == "action" else ids.get(m[1], "1"),
                        route.path,
                    ),
                )


@pytest.fixture
def things(site, model):
    """One of each kind of object, of the operator's tenant."""
    model.script = steps(Call("add", {"a": 1, "b": 2}))
    client = site.client
    run = client.run("a private task", agent="careful", budget_usd=5)
    return {
        "run_id": run.id,
        "wait_id": run.waits[0].id,
        "budget_id": run.id.replace("run", "budget"),
        "batch_id": client.wait_batch(client.submit_batch(["a private row"], agent="careful").id).id,
        "schedule_id": client.set_schedule("private", "0 0 1 1 *", "a private prompt").id,
        "connection_id": client.connect("tracker", user="private").id,
        "name": "tracker",
    }


FIELDS = {"action": "approve", "budget_usd": "9", "input": "x", "server": "tracker", "tenant": "other"}
FILES = {"/batches": {"file": ("a.csv", b"input\nx\n")}}


def assert_untouched(site, things):
    run = site.client.get(things["run_id"])
    assert (run.status, run.budget_usd, site.client.batch(things["batch_id"]).status) == ("waiting", 5, "waiting")
    assert site.client.runs().data[0].input == "a private row"


def test_no_page_or_form_works_without_a_session(site, things):
    stranger = Visitor(site.url)
    for _, path in routes("GET", **things):
        assert stranger.get(path).url.path == "/sign-in", path
    for _, path in routes("POST", **things):
        assert stranger.send_form(path, on="/sign-in", files=FILES.get(path), **FIELDS).url.path == "/sign-in", path
    assert_untouched(site, things)


def test_no_form_works_without_its_own_sessions_token_or_from_another_origin(site, visitor, things):
    own, foreign = visitor.csrf(), Visitor(site.url, site.api_key).csrf()
    for path in [*(path for _, path in routes("POST", **things)), "/sign-in"]:
        for token, headers in (("", {}), ("é", {}), (foreign, {}), (own, {"Sec-Fetch-Site": "same-site"})):
            fields = {**FIELDS, "csrf": token, "key": site.api_key}
            response = visitor.post(path, data=fields, files=FILES.get(path), headers=headers)
            assert (response.status_code, "bad_form" in response.text) == (403, True), path
    assert_untouched(site, things)
    assert visitor.get("/v1/runs").status_code == 401


@on_both
def test_another_tenant_finds_nothing_on_any_page(site, things, new_key):
    other = Visitor(site.url, new_key("bystander")["key"])
    for pattern, path in routes("GET", **things):
        response = other.get(path)
        assert response.status_code == (404 if "{" in pattern else 403 if path == "/tenant" else 200), path
        assert "private" not in response.text, path
    for pattern, path in routes("POST", **things):
        if "{" in pattern:
            assert other.send_form(path, **FIELDS).status_code == 404, path
    assert other.send_form("/tenant", tenant="default").status_code == 403
    assert "Workers" not in text_of(other.get("/"))
    assert_untouched(site, things)


def test_a_read_only_key_sees_every_page_with_no_buttons_and_changes_nothing(site, things, new_key):
    site.client.run("needs a connection", agent="linked", user="reader")
    reader = Visitor(site.url, new_key("default", "read")["key"])
    for pattern, path in routes("GET", **things):
        if pattern not in ("/tenant", "/runs/{run_id}/outputs/{call_id}"):
            html = reader.get(path).raise_for_status().text
            assert set(re.findall(r'method="post" action="([^"]*)"', html)) <= {"/sign-out"}, path
            assert "/connect/" not in html
    for _, path in routes("POST", **things):
        if path != "/sign-out":
            assert reader.send_form(path, files=FILES.get(path), **FIELDS).status_code == 403, path
    assert site.client.get(things["run_id"]).status == "waiting"


def test_the_operator_switches_tenant_and_forms_from_before_are_refused(visitor, things):
    before = visitor.csrf()
    assert "Tenant: elsewhere" in text_of(visitor.send_form("/tenant", tenant="elsewhere"))
    assert visitor.get(f"/runs/{things['run_id']}").status_code == 404
    assert visitor.post("/runs", data={"csrf": before, "input": "x"}).status_code == 403
    assert visitor.send_form("/tenant", tenant="not a name").status_code == 422


def test_a_link_that_the_operator_makes_for_a_tenant_opens_no_other(site):
    visitor = Visitor(site.url)
    page = visitor.get(site.http.post("/v1/sign-in-links", headers={"Covey-Tenant": "guest"}).json()["url"])
    assert ("guest" in text_of(page), "Workers" in text_of(page)) == (True, False)
    assert visitor.send_form("/tenant", tenant="default").status_code == 403


@pytest.mark.parametrize("kind", ["postgresql"])
def test_sessions_and_links_work_across_api_processes_and_leave_no_secret_behind(site, postgres, new_key):
    second, key = site.spawn("api", "--port", 0).ready(), new_key("acme")
    link = site.http.post("/v1/sign-in-links", headers={"Authorization": f"Bearer {key['key']}"}).json()["url"]
    unspent = site.http.post("/v1/sign-in-links", headers={"Authorization": f"Bearer {key['key']}"}).json()["url"]
    visitor = Visitor(second.url)
    assert "acme" in text_of(visitor.get(link.removeprefix(site.url)))
    assert visitor.get(f"{site.url}/runs").url.path == "/runs"
    assert Visitor(site.url).get(link).status_code == 410
    cookie, kept = visitor.cookies["covey_session"], postgres.dump(site.database_url) + site.logs
    assert [text for text in (cookie, key["key"], link[-43:], unspent[-43:]) if text in kept] == []
    site.http.delete(f"/v1/keys/{key['id']}").raise_for_status()
    assert visitor.get("/runs").url.path == "/sign-in"
    assert Visitor(site.url).get(unspent).status_code == 410
    second.end()


def test_signing_in_changes_the_cookie_and_signing_out_ends_it_for_whoever_copied_it(site):
    visitor = Visitor(site.url)
    visitor.get("/sign-in")
    before = visitor.cookies["covey_session"]
    visitor.send_form("/sign-in", on="/sign-in", key=site.api_key)
    during = visitor.cookies["covey_session"]

    def lands_on(cookie):
        copy = Visitor(site.url)
        copy.cookies.set("covey_session", cookie)
        return copy.get("/runs").url.path

    assert (lands_on(before), lands_on(during)) == ("/sign-in", "/runs")
    visitor.send_form("/sign-out")
    assert lands_on(during) == "/sign-in"


@pytest.mark.parametrize("back", ["//example.test", "/\\example.test", "https://example.test", "/\t/example.test", "x"])
def test_no_form_redirects_to_another_site(site, back):
    visitor = Visitor(site.url)
    fields = {"csrf": visitor.csrf("/sign-in"), "key": site.api_key, "back": back}
    assert visitor.post("/sign-in", data=fields, follow_redirects=False).headers["location"] == "/"


def test_every_answer_has_the_strict_policy_and_is_not_cached(visitor, things):
    for path in [*(path for _, path in routes("GET", **things)), "/sign-in", "/nowhere"]:
        headers = visitor.get(path).headers
        assert headers["content-security-policy"].startswith("default-src 'none'; script-src 'self';"), path
        assert "unsafe" not in headers["content-security-policy"]
        assert (headers["cache-control"], headers["x-content-type-options"]) == ("no-store", "nosniff"), path
