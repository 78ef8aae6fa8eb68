"""Tokens over their life: refreshed, lost, replaced, revoked and re-encrypted."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from covey import ApiError
from covey.connections.providers import account_chooser, identity
from covey.keys import new_secret_key
from covey.testing import Call
from tests.harness.mcp_remote import Browser, Remote, consent
from tests.harness.project import Hold, steps
from tests.harness.waiting import until
from tests.mcp_servers.conftest import results_of


@pytest.fixture
def connected(launch, model, remote):
    def start(kind="sqlite", **options):
        deployment = launch({"r": f'url = "{remote.url}"'}, kind=kind, **options)
        consent(deployment.client.connect("r", user="ana").url)
        model.script = steps(Call("r__read"))
        return deployment

    return start


def read(deployment):
    return deployment.client.run("go", user="ana")


def test_when_everything_restarts_while_the_token_expires_there_is_one_refresh(connected, redis, remote):
    remote.lifetime = 1
    deployment = connected("postgresql")
    remote.lifetime = 3600
    deployment.api.end()
    deployment.workers[0].end()
    redis.restart(empty=True)
    remote.access.clear()
    deployment.start_api()
    deployment.start_worker()
    assert results_of(read(deployment)) == ["called read"]
    assert (remote.counts["refresh_token"], len(remote.authorizations)) == (1, 1)


def test_twenty_runs_on_two_workers_share_one_refresh(connected, model, remote):
    deployment = connected("postgresql", workers=2, options=["--concurrency", 10])
    hold, moves = Hold(), model.script
    model.script = lambda request: hold.then(moves(request))
    runs = [deployment.client.submit("go", user="ana") for _ in range(20)]
    until(lambda: len(model.requests) == 20)
    remote.access.clear()
    hold.release()
    assert [results_of(deployment.client.wait(run.id)) for run in runs] == [["called read"]] * 20
    assert (remote.counts["refresh_token"], len(remote.authorizations)) == (1, 1)


@pytest.mark.parametrize("lost", ["refresh", "clients"], ids=["refresh token", "client secret"])
def test_when_a_refresh_is_refused_one_new_consent_restores_service(connected, remote, lost):
    deployment = connected()
    remote.access.clear()
    getattr(remote, lost).clear()
    run = read(deployment)
    assert [connection.status for connection in deployment.client.connections().data] == ["expired"]
    assert consent(run.waits[0].url).status_code == 200
    assert results_of(deployment.client.wait(run.id)) == ["called read"]
    assert len(remote.authorizations) == 2


def test_a_network_failure_is_not_taken_for_a_revocation(connected, remote):
    deployment = connected()
    remote.access.clear()
    remote.token_endpoint_up = False
    run = deployment.client.submit("go", user="ana")
    until(lambda: remote.counts["dropped"])
    assert [wait.kind for wait in until(lambda: deployment.client.get(run.id).waits)] == ["timer"]
    assert [connection.status for connection in deployment.client.connections().data] == ["connected"]
    remote.token_endpoint_up = True
    assert results_of(deployment.client.wait(run.id)) == ["called read"]
    assert len(remote.authorizations) == 1


def test_switching_account_keeps_the_old_grant_until_the_new_one_works(connected, remote):
    deployment = connected()
    [before] = deployment.client.connections(user="ana").data
    assert (before.identity, before.workspace, before.scopes) == ("ana@example.com", "Acme", ["read"])
    link = deployment.client.connect("r", user="ana", switch_account=True, return_url="https://app.example/done?a=1")
    remote.account = None
    assert consent(link.url).status_code == 403
    read(deployment)
    remote.account = "unnamed"
    assert consent(link.url).headers["location"] == "https://app.example/done?a=1"
    read(deployment)
    assert [account for _, account in remote.effects] == ["ana@example.com", "unnamed"]
    assert remote.counts["initialize"] == 2  # The old account's session is not the new one's.
    after = deployment.client.connection(before.id)
    assert (after.status, after.identity, after.workspace) == ("connected", None, None)


@pytest.mark.parametrize(
    ("endpoint", "params"),
    [
        ("https://accounts.google.com/o/oauth2/v2/auth", {"prompt": "select_account"}),
        ("https://github.com/login/oauth/authorize", {"prompt": "select_account"}),
        ("https://auth.atlassian.com/authorize", {"prompt": "consent"}),
        ("https://mcp.linear.app/authorize", {"prompt": "consent"}),
        ("https://www.dropbox.com/oauth2/authorize", {"force_reapprove": "true"}),
        ("https://notgithub.com/github.com", {}),
    ],
)
def test_each_provider_gets_its_own_account_chooser(endpoint, params):
    assert account_chooser(endpoint) == params


def test_an_account_is_shown_only_when_the_provider_named_it():
    assert identity({"team": {"name": "Acme"}, "user": {"email": "a@example.com"}}) == ("a@example.com", "Acme")
    assert identity({"id_token": 7, "user": "x", "account": {"id": 1}}) == (None, None)


def test_logout_revokes_and_the_next_run_waits(connected, remote):
    deployment = connected()
    assert results_of(read(deployment)) == ["called read"]
    assert "not connected" in deployment.command("mcp", "logout", "r").stderr
    assert "The provider revoked" in deployment.command("mcp", "logout", "r", "--user", "ana").stdout
    assert all(grant.revoked for grant in remote.access.values())
    assert (deployment.client.connections().data, read(deployment).status, len(remote.effects)) == ([], "waiting", 1)


def test_a_preregistered_client_is_used_and_its_secret_stays_with_its_first_issuer(launch, model, remote):
    remote.clients["ours"] = "configured-secret-0123456789"
    oauth = 'oauth = { client_id = "ours", client_secret = "${SECRET}", scopes = ["read", "write"] }'
    deployment = launch({"r": f'url = "{remote.url}"\n{oauth}'}, SECRET=remote.clients["ours"])
    model.script = steps(Call("r__write"))
    run = read(deployment)
    assert run.waits[0].scopes == ["read", "write"]
    consent(run.waits[0].url)
    assert (results_of(deployment.client.wait(run.id)), remote.counts["register"]) == (["called write"], 0)
    with Remote() as thief:
        remote.issuer = thief.origin
        deployment.api.end(signal.SIGTERM)
        deployment.start_worker()
        assert Browser().get(deployment.client.connect("r", user="bo").url).status_code == 502
        assert not thief.counts


def test_client_credentials_need_no_person_and_one_token_serves_all_users(launch, model, remote):
    remote.clients["ours"] = "secret"
    oauth = 'oauth = { grant = "client_credentials", client_id = "ours", client_secret = "secret", scopes = ["read"] }'
    deployment = launch({"r": f'url = "{remote.url}"\n{oauth}'})
    model.script = steps(Call("r__read"))
    assert [results_of(deployment.client.run("go", user=user)) for user in "ab"] == [["called read"]] * 2
    assert remote.counts["client_credentials"] == 1
    with pytest.raises(ApiError, match="takes no consent"):
        deployment.client.connect("r")


def test_behind_https_covey_is_its_own_client_metadata_document(launch, remote):
    public = "https://covey.example"
    deployment = launch({"r": f'url = "{remote.url}"'}, COVEY_PUBLIC_URL=public)
    document = deployment.http.get("/oauth/client.json").json()
    remote.clients[document["client_id"]] = None
    with Browser(event_hooks={"request": [lambda request: send_secure_cookies(browser, request)]}) as browser:
        callback = browser.authorize(deployment.client.connect("r").url.replace(public, deployment.url))
        assert browser.get(callback.replace(public, deployment.url)).status_code == 200
        assert all(cookie.secure for cookie in browser.cookies.jar)
    [asked] = remote.authorizations
    assert (asked["client_id"], [asked["redirect_uri"]]) == (f"{public}/oauth/client.json", document["redirect_uris"])
    assert remote.counts["register"] == 0


def send_secure_cookies(browser, request):
    """As if TLS had ended at a proxy."""
    request.headers["Cookie"] = "; ".join(f"{cookie.name}={cookie.value}" for cookie in browser.cookies.jar)


def test_no_token_or_link_is_in_the_store_a_log_an_event_or_a_prompt(launch, postgres, model, remote):
    deployment = launch({"r": f'url = "{remote.url}"'}, kind="postgresql")
    model.script = steps(Call("r__read", {"echo": True}))
    run, ahead = read(deployment), deployment.client.connect("r", user="bo")
    consent(run.waits[0].url)
    assert results_of(deployment.client.wait(run.id)) == ["token [redacted]"]
    paths = ["connections", "servers?user=ana", f"runs/{run.id}/events", f"runs/{run.id}/messages"]
    places = [
        postgres.dump(deployment.database_url),
        deployment.logs,
        *(deployment.http.get(f"/v1/{p}").text for p in paths),
    ]
    secrets = [*remote.issued, *(link.url.rpartition(".")[2] for link in (run.waits[0], ahead))]
    assert [s for s in secrets for place in places if s in place or s.encode().hex() in place] == []


def test_keys_rotate_while_runs_go_on_and_links_stay_valid(connected, remote):
    deployment = connected("postgresql")
    old, new = deployment.environment["COVEY_SECRET_KEY"], new_secret_key()
    waiting = deployment.client.run("go", user="bo")

    def restart(keys):
        deployment.environment["COVEY_SECRET_KEY"] = keys
        for process in deployment.processes:
            process.end(signal.SIGTERM)
        deployment.start_api()
        deployment.start_worker()

    assert "none of the keys" in deployment.command("reencrypt", COVEY_SECRET_KEY=new).stderr
    restart(f"{new},{old}")
    with ThreadPoolExecutor(1) as pool:
        rotation = pool.submit(deployment.command, "reencrypt")
        until(lambda: results_of(read(deployment)) and rotation.done())
    assert rotation.result().returncode == 0
    restart(new)
    assert results_of(read(deployment)) == ["called read"]
    consent(waiting.waits[0].url)
    assert results_of(deployment.client.wait(waiting.id)) == ["called read"]


def test_a_renamed_server_keeps_its_links_and_can_be_logged_out_of(connected, remote):
    deployment = connected()
    waiting, config = deployment.client.run("go", user="bo"), deployment.folder / "covey.toml"
    config.write_text(config.read_text().replace("mcp.r]", "mcp.n]").replace("mcp:r", "mcp:n"))
    deployment.api.end(signal.SIGTERM)
    deployment.start_worker()
    assert Browser().get(waiting.waits[0].url).status_code == 200
    assert "The provider revoked" in deployment.command("mcp", "logout", "n", "--user", "ana").stdout
    assert "covey mcp login n --user ana" in deployment.command("mcp", "status", "--user", "ana").stdout


def test_after_a_lost_key_runs_are_still_listed_and_users_can_connect_again(connected):
    deployment = connected()
    deployment.client.run("go", user="bo")
    deployment.api.end(signal.SIGTERM)
    deployment.environment["COVEY_SECRET_KEY"] = new_secret_key()
    deployment.start_worker()
    assert deployment.client.runs().data[0].waits[0].url is None
    with pytest.raises(ApiError, match="--discard-unreadable"):
        deployment.client.connect("r")
    assert deployment.command("reencrypt", "--discard-unreadable").returncode == 0
    run = read(deployment)
    consent(run.waits[0].url)
    assert results_of(deployment.client.wait(run.id)) == ["called read"]
