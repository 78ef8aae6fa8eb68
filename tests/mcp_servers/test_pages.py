import re
from ipaddress import ip_address

import httpx2
import pytest
from mcp.client.oauth import OAuthError

from covey.connections import egress
from tests.harness.mcp_remote import Browser, consent


@pytest.fixture
def deployment(launch, remote):
    return launch({"r": f'url = "{remote.url}"'})


def test_the_page_names_what_is_at_stake_and_opening_it_changes_nothing(deployment, remote):
    run = deployment.client.run("go", user="<b>ana</b>")
    url = run.waits[0].url
    pages = [Browser().get(url) for _ in range(7)]
    named = re.findall(r"<dd>(.*?)</dd>", pages[-1].text)
    assert named == ["r", "default", "&lt;b&gt;ana&lt;/b&gt;", "<code>read</code>"]
    assert (remote.counts["register"], remote.authorizations, deployment.client.get(run.id)) == (0, [], run)
    forged = Browser().get(url[:-1] + ("A" if url[-1] != "A" else "B"))
    done, spent = consent(url), Browser().get(url)
    assert [page.status_code for page in (pages[-1], forged, done, spent)] == [200, 410, 200, 410]
    for page in (pages[-1], forged, done, spent):
        assert (page.headers["cache-control"], page.headers["referrer-policy"]) == ("no-store", "no-referrer")
        assert "default-src 'none'" in page.headers["content-security-policy"]


def test_the_form_and_the_callback_work_only_in_the_browser_that_began(deployment, remote):
    url = deployment.client.connect("r", user="ana").url
    with Browser() as owner, Browser() as stranger:
        csrf = re.search(r'name="csrf" value="([^"]+)"', owner.get(url).text)[1]
        assert stranger.post(url, data={"csrf": csrf}).status_code == 403
        stranger.get(url)
        assert [stranger.post(url, data={"csrf": csrf}).status_code, owner.post(url).status_code] == [403, 403]
        callback = owner.authorize(url)
        assert (stranger.get(callback).status_code, remote.counts["authorization_code"]) == (400, 0)
        stale = stranger.authorize(url)
        assert owner.get(callback).status_code == 200
        assert (stranger.get(stale).status_code, remote.counts["authorization_code"]) == (410, 1)
    asked = remote.authorizations[0]
    assert (asked["code_challenge_method"], asked["resource"]) == ("S256", remote.url)


def test_a_providers_error_text_is_never_shown_and_the_link_still_works(deployment, remote):
    run = deployment.client.run("go")
    remote.account = None
    declined = consent(run.waits[0].url)
    remote.account = "ana"
    with Browser() as browser:
        callback = browser.authorize(run.waits[0].url)
        remote.codes.clear()
        refused = browser.get(callback)
    assert (declined.status_code, refused.status_code) == (403, 400)
    assert "PROVIDER TEXT" not in declined.text + refused.text + deployment.logs
    consent(run.waits[0].url)
    assert deployment.client.wait(run.id).output == "ok"


def test_bad_requests_about_connections_are_problems(deployment):
    for method, path, body, status in [
        ("POST", "connections", {"server": "nope"}, 404),
        ("POST", "connections", {"server": "r", "return_url": "javascript:alert(1)"}, 422),
        ("POST", "connections", {"server": "r", "url": "http://127.0.0.1"}, 422),
        ("DELETE", "connections/conn_%00", None, 404),
        ("POST", "servers/nope/check", None, 404),
        ("POST", "waits/wait_%00/resolve", {"action": "skip"}, 404),
        ("POST", "waits/wait_0/resolve", {"action": "accept"}, 422),
    ]:
        response = deployment.http.request(method, f"/v1/{path}", json=body)
        assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
    for path in ("/connect/%ff%00", "/connect/a.b", "/oauth/x/callback?state=%ff"):
        assert Browser().get(deployment.url + path).status_code in (400, 410)


async def test_discovery_reaches_a_private_address_only_if_the_operator_named_it(remote):
    by_name = f"{remote.origin.replace('127.0.0.1', 'localhost')}/.well-known/oauth-authorization-server"

    async def fetch(*trusted):
        async with httpx2.AsyncClient(transport=egress.GuardedTransport(trusted)) as client:
            return (await client.get(by_name)).json()["issuer"]

    with pytest.raises(OAuthError, match="private address"):
        await fetch("mcp.example")
    assert remote.counts["metadata"] == 0
    assert [await fetch("localhost"), await fetch("127.0.0.1")] == [remote.origin] * 2


def test_a_server_cannot_steer_consent_to_a_loopback_address_that_was_not_configured(deployment, remote):
    with type(remote)(host="127.0.0.2") as inside:
        remote.issuer = inside.origin
        assert Browser().get(deployment.client.connect("r").url).status_code == 502
        assert not inside.counts
    assert "trusted_hosts" in deployment.logs


@pytest.mark.parametrize(
    "address", ["10.0.0.1", "100.64.0.1", "::ffff:10.0.0.1", "64:ff9b::a00:1", "2002:a00:1::", "fe80::1"]
)
def test_a_private_address_is_known_in_any_wrapping(address):
    assert not egress.is_public(ip_address(address))
