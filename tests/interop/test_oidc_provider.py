"""oidc-provider as the authorization server, with consent given in a real browser."""

import json
import shutil

import httpx2
import pytest
from playwright.sync_api import expect, sync_playwright

from covey.testing import Call
from tests.harness.project import steps
from tests.interop.node import HERE, NodeServer
from tests.mcp_servers.conftest import results_of

WHOAMI = Call("notes__whoami")


class Provider(NodeServer):
    def __init__(self):
        super().__init__(HERE / "protected_server.cjs")
        self.resource = f"{self.origin}/mcp"

    def events(self, kind):
        told = [json.loads(line) for line in self.log.splitlines() if line.startswith('{"event"')]
        return [event for event in told if event["event"] == kind]

    def do(self, action):
        httpx2.post(f"{self.origin}/{action}").raise_for_status()


@pytest.fixture
def provider():
    with Provider() as server:
        yield server


@pytest.fixture
def covey(launch, provider, model):
    model.script = steps(WHOAMI)
    deployment = launch({"notes": f'url = "{provider.resource}"'})
    yield deployment
    assert "Traceback" not in deployment.logs
    for grant in provider.events("granted"):
        assert not any(grant["issued"][kind] in deployment.logs for kind in ("access_token", "refresh_token"))


@pytest.fixture(scope="module")
def chromium():
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    assert program, "Chromium is not installed. `make test-interop` installs it."
    only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=[only_loopback, "--disable-quic"])


@pytest.fixture
def page(chromium):
    with chromium.new_context() as context:
        yield context.new_page()


def sign_in(page, link, account):
    """Go as far as the provider's consent screen. Without an account, the browser is signed in already."""
    page.goto(link)
    page.get_by_role("button", name="Continue to localhost").click()
    if account:
        page.locator("[name=login]").fill(account)
        page.locator("[name=password]").fill("any")
        page.get_by_role("button", name="Sign-in").click()
    page.get_by_role("heading", name="Authorize").wait_for()


def consent(page, link, account=None):
    sign_in(page, link, account)
    page.get_by_role("button", name="Continue").click()
    expect(page.get_by_role("heading")).to_have_text("notes is connected", timeout=30_000)


def test_a_parked_run_continues_once_its_user_consents_in_a_browser(covey, provider, page):
    run, bystander = covey.client.run("go", user="ana"), covey.client.run("go", user="bo")
    [wait] = run.waits
    complaints = []
    page.on("console", lambda message: "Content Security Policy" in message.text and complaints.append(message.text))
    page.goto(wait.url)
    assert page.get_by_role("definition").all_inner_texts()[:3] == ["notes", "default", "ana"]
    assert provider.events("registered") == []

    consent(page, wait.url, "ana@example.com")
    assert results_of(covey.client.wait(run.id)) == ["ana@example.com"]
    assert (covey.client.get(bystander.id).status, complaints) == ("waiting", [])
    [client], [asked], [grant] = map(provider.events, ["registered", "authorized", "granted"])
    assert (client["name"], asked["code_challenge_method"]) == ("Covey", "S256")
    assert asked["resource"] == grant["resource"] == provider.resource
    assert page.goto(wait.url).status == 410


def test_each_refresh_uses_the_token_that_the_last_one_gave(covey, provider, page):
    consent(page, covey.client.connect("notes").url, "ana")
    for _ in range(3):
        provider.do("expire-access-tokens")
        runs = [covey.client.submit("go") for _ in range(4)]
        assert [results_of(covey.client.wait(run.id)) for run in runs] == [["ana"]] * 4
    grants = provider.events("granted")
    issued = [grant["issued"]["refresh_token"] for grant in grants]
    assert [grant["refresh_token"] for grant in grants[1:]] == issued[:-1]
    assert (len(issued), len(set(issued)), provider.events("refused")) == (4, 4, [])


def test_a_call_that_needs_more_scope_parks_and_then_runs_once(covey, provider, page, model):
    model.script = steps(WHOAMI, Call("notes__add_note"), WHOAMI)
    run = covey.client.run("go")
    consent(page, run.waits[0].url, "ana")
    [wait] = covey.client.wait(run.id).waits
    consent(page, wait.url)
    assert results_of(covey.client.wait(run.id)) == ["ana", "note 1", "ana"]
    scopes = [set(grant["issued"]["scope"].split()) for grant in provider.events("granted")]
    assert scopes == [{"notes:read"}, {"notes:read", "notes:write"}]


def test_logging_out_revokes_the_grant_at_the_provider(covey, provider, page):
    consent(page, covey.client.connect("notes", user="ana").url, "ana")
    [grant] = provider.events("granted")

    def status_with_the_token():
        headers = {"Authorization": f"Bearer {grant['issued']['access_token']}"}
        return httpx2.get(provider.resource, headers=headers).status_code

    assert status_with_the_token() == 405
    logout = covey.command("mcp", "logout", "notes", "--user", "ana")
    assert logout.returncode == 0, logout.stderr
    assert (status_with_the_token(), provider.events("revoked")[0]["route"]) == (401, "revocation")
    assert covey.client.run("go", user="ana").waits[0].kind == "connection"


def test_a_grant_withdrawn_at_the_provider_parks_the_next_run_until_a_new_consent(covey, provider, page):
    consent(page, covey.client.connect("notes").url, "ana")
    provider.do("withdraw-consent")
    run = covey.client.run("go")
    assert (run.status, [event["error"] for event in provider.events("refused")]) == ("waiting", ["invalid_grant"])
    consent(page, run.waits[0].url)
    assert results_of(covey.client.wait(run.id)) == ["ana"]


def test_cancelling_at_the_provider_leaves_the_run_waiting_and_its_link_usable(covey, provider, page):
    run = covey.client.run("go")
    sign_in(page, run.waits[0].url, "ana")
    page.get_by_role("link", name="Cancel").click()
    page.get_by_text("Access was declined").wait_for()
    assert (covey.client.get(run.id).status, provider.events("granted")) == ("waiting", [])
    consent(page, run.waits[0].url)
    assert results_of(covey.client.wait(run.id)) == ["ana"]
