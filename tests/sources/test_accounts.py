import asyncio
import json
from contextlib import aclosing

import httpx2
import pytest

from covey import ApiError
from covey.backend import Backend
from covey.config import load_config
from covey.connections.consent import Consent
from covey.settings import Settings
from covey.store import health, secrets
from covey.testing import Call
from tests.harness.mcp_remote import consent
from tests.harness.project import fan_out, steps
from tests.mcp_servers.conftest import results_of
from tests.sources.conftest import on_both

READ = Call("mail__read")


@pytest.fixture
def connect(covey, outside, user):
    def connect(*accounts):
        for account in accounts:
            outside.mail.account = f"{account}@example.com"
            assert consent(covey.client.connect("mail", user=user, account=account).url).status_code == 200

    return connect


def used(outside):
    return [account.partition("@")[0] for _, account in outside.mail.effects]


@on_both
def test_a_run_uses_the_only_account_or_the_one_that_it_names(covey, model, outside, user, connect):
    model.script = steps(READ)
    connect("work")
    results_of(covey.client.run("go", agent="mailer", user=user))
    assert covey.client.check_server("mail", user=user).status == "ready"
    connect("default")
    for account in ("default", "work"):
        results_of(covey.client.run("go", agent="mailer", user=user, accounts={"mail": account}))
    assert used(outside) == ["work", "default", "work"]
    listed = covey.client.connections(user=user, server="mail").data
    assert {(each.account, each.identity) for each in listed} == {(n, f"{n}@example.com") for n in ("work", "default")}


def test_with_two_accounts_the_run_waits_for_a_choice_which_its_children_inherit(covey, model, outside, user, connect):
    connect("home", "work")
    parent, child = steps(fan_out("child", "child", context="fresh")), steps(READ)
    model.script = lambda request: (child if request.prompt == "child" else parent)(request)
    run = covey.client.run("go", agent="mailer", user=user)
    [wait] = run.waits
    assert (wait.kind, wait.server, wait.answer_schema) == ("input", "mail", {"enum": ["home", "work"]})
    assert "work (work@example.com in Acme)" in wait.question
    with pytest.raises(ApiError, match="not one of"):
        covey.client.answer(wait.id, "other")
    covey.client.answer(wait.id, "work")
    results_of(covey.client.wait(run.id))
    assert used(outside) == ["work", "work"]
    assert [event.data for event in covey.events(run, "account.bound")] == [{"server": "mail", "account": "work"}]


def test_a_bound_run_never_moves_to_another_account(covey, model, outside, user, connect):
    connect("work")
    model.script = steps(READ, Call("mail__write"))
    run = covey.client.run("go", agent="mailer", user=user)
    [wait] = run.waits
    assert (wait.account, wait.scopes) == ("work", ["write"])
    connect("home")
    assert covey.client.get(run.id).waits == [wait]
    [work] = [each for each in covey.client.connections(user=user).data if each.account == "work"]
    covey.client.disconnect(work.id)
    [wait] = covey.client.wait(run.id).waits
    assert (wait.account, "<dd>work</dd>" in httpx2.get(wait.url).text, used(outside)) == ("work", True, ["work"])


@on_both
def test_a_first_account_of_any_name_wakes_the_runs_that_named_none(covey, model, outside, user, connect):
    model.script = steps(READ)
    any_account = covey.client.run("go", agent="mailer", user=user)
    named = covey.client.run("go", agent="mailer", user=user, accounts={"mail": "default"})
    connect("work")
    results_of(covey.client.wait(any_account.id))
    assert (used(outside), covey.client.get(named.id).waits) == (["work"], named.waits)


def test_a_choice_can_be_refused_or_never_waited_for(covey, model, user, connect):
    connect("home", "work")
    run = covey.client.run("go", agent="mailer", user=user)
    covey.client.deny(run.waits[0].id, "Neither")
    assert covey.client.wait(run.id).output == "ok"
    assert "chose no account. Neither" in json.dumps(model.requests[0].messages)
    assert covey.client.run("go", agent="unattended", user=user).error.code == "account_required"


def test_behind_the_gateway_the_choice_comes_only_when_the_server_is_needed(covey, model, outside, user, connect):
    connect("home", "work")
    asking = Call("require_connection", {"servers": ["mail"], "purpose": "To read"})
    model.script = steps(Call("search_tools", {"query": "letters"}), asking, READ)
    run = covey.client.run("go", agent="lazy", user=user)
    assert (len(model.requests), run.waits[0].purpose) == (2, "To read")
    covey.client.answer(run.waits[0].id, "home")
    assert "several accounts" in results_of(covey.client.wait(run.id))[0]
    assert used(outside) == ["home"]


@pytest.mark.parametrize("accounts", [{"male": "work"}, {"broken": "work"}, {"mail": "no spaces"}])
def test_accounts_that_cannot_exist_are_refused(covey, accounts):
    with pytest.raises(ApiError, match="accounts"):
        covey.client.submit("go", accounts=accounts)


def test_the_commands_take_an_account(covey, model, outside, user, connect):
    connect("home", "work")
    model.script = steps(READ)
    assert covey.command("run", "go", "--agent", "mailer", "--user", user, "--account", "mail=home").returncode == 0
    unclear = covey.command("mcp", "logout", "mail", "--user", user)
    assert (unclear.returncode, "home, work" in unclear.stderr, used(outside)) == (2, True, ["home"])
    covey.command("mcp", "logout", "mail", "--user", user, "--account", "home")
    status = covey.command("mcp", "status", "mail", "--user", user).stdout
    assert ("account work connected as work@example.com" in status, "home" in status) == (True, False)


def test_an_answer_that_reads_as_a_number_is_text_where_the_schema_wants_that(covey, model, outside, user, connect):
    connect("2026", "2027")
    model.script = steps(READ)
    run = covey.client.run("go", agent="mailer", user=user)
    assert covey.command("waits", "answer", run.waits[0].id, "2027").returncode == 0
    results_of(covey.client.wait(run.id))
    assert used(outside) == ["2027"]


def test_forgetting_a_user_ends_every_account_and_every_link(covey, model, outside, user, connect):
    async def with_backend(work):
        names = ("database_url", "redis_url", "secret_key")
        settings = Settings(**{name: covey.environment[f"COVEY_{name.upper()}"] for name in names})
        backend = Backend(settings, load_config(covey.folder / "covey.toml", required=True))
        async with aclosing(backend.store):
            return await work(backend)

    async def traces(backend):
        kept = [row["name"] for row in await secrets.read_secrets(backend.store, "")]
        return {name for name in kept if name.startswith("oauth/") and "pending" not in name}, await health.read_health(
            backend.store, "default", user
        )

    before, grants = asyncio.run(with_backend(traces)), len(outside.mail.access)
    link = covey.client.connect("mail", user=user, account="unused")
    connect("home", "work")
    covey.client.check_server("mail", user=user)
    assert asyncio.run(with_backend(traces)) != before
    assert asyncio.run(with_backend(lambda backend: Consent(backend, covey.url).forget_user("default", user))) == 2
    assert (asyncio.run(with_backend(traces)), covey.client.connections(user=user).data) == (before, [])
    assert [grant.revoked for grant in list(outside.mail.access.values())[grants:]] == [True, True]
    covey.client.connect("mail", user=user, account="unused")
    assert httpx2.get(link.url).status_code == 410
    connect("work")
    assert [each.account for each in covey.client.connections(user=user).data] == ["work"]
