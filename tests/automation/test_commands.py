import json
import re

from covey.testing import Call
from tests.automation.conftest import config, one_kind, said
from tests.harness.project import steps
from tests.harness.waiting import until


def output(covey, *arguments, status=0):
    """In a forked process, which starts sooner. Standard error is mixed in."""
    process = covey.spawn(*arguments)
    assert process.wait() == status, process.log
    return process.log


@one_kind
def test_a_schedule_from_preview_to_deletion(covey, model):
    after = ["--after", "2027-03-13T12:00:00Z", "--timezone", "America/New_York", "--count", 1]
    assert output(covey, "schedule", "preview", "30 2 * * *", *after) == "Sun 2027-03-14 03:00:00 EDT\n"
    options = ["--cron", "0 8 29 2 *", "--timezone", "Europe/Berlin", "--user", "ana", "--monthly-budget", 9]
    made = json.loads(
        output(covey, "schedule", "set", "d", "Hi", *options, "--no-economy", "--finish-by", "1h", "--json")
    )
    assert (made["user"], made["monthly_budget_usd"], made["economy"], made["finish_by"]) == ("ana", "9", False, 3600)
    assert "ok\n" in output(covey, "schedule", "run", "d")
    assert output(covey, "schedule", "pause", "d").endswith("paused\n")
    filled = output(covey, "schedule", "backfill", "d", "--from", "2020-01-01", "--to", "2024-02-29T08:00")
    assert "Queued 1 firing" in filled and "paused" in filled
    history = output(covey, "schedule", "history", "d").splitlines()
    assert re.search("manual +succeeded", history[1]) and re.search(
        "2020-02-29 08:00:00 CET +backfill +queued", history[2]
    )
    assert "08:00:00 CET" in output(covey, "schedule", "resume", "d")
    assert "Europe/Berlin" in output(covey, "schedule", "list")
    assert re.search(r"monthly_budget_usd +9\n", output(covey, "schedule", "show", "d"))
    assert "five fields" in output(covey, "schedule", "set", "d", "Hi", "--cron", "daily", status=2)
    assert "deleted" in output(covey, "schedule", "delete", "d")


@one_kind
def test_the_delivery_log_is_listed_and_redelivered_from(covey, receiver):
    receiver.gets("run.succeeded", run_id=covey.client.run("go").id)
    delivery_id = re.search(r"msg_\w+", output(covey, "webhooks", "deliveries", "--type", "run.succeeded"))[0]
    assert "on its way to ops" in output(covey, "webhooks", "redeliver", delivery_id)


def test_a_conversation_with_an_approval_needs_no_server(deploy, model):
    covey = deploy("sqlite", config(model.url))
    session = output(covey, "sessions", "create", "--agent", "careful", "--project", "p").strip()
    assert "ok\n" in output(covey, "run", "one", "--session", session)
    model.script = steps(Call("repeat", {"text": "ab", "times": 2}))
    asking = covey.spawn("run", "two", "--session", session)
    wait_id = until(lambda: re.search(r"wait_\w+", asking.log))[0]
    assert '"ab"' in output(covey, "waits")
    output(covey, "waits", "approve", wait_id)
    assert (asking.wait(), said(model.requests[-1])[::2]) == (0, ["one", "two", "abab"])
    fork = output(covey, "sessions", "fork", session).strip()
    output(covey, "sessions", "pin", fork)
    output(covey, "sessions", "delete", session)
    assert re.findall(r"session_\w+", output(covey, "sessions", "list", "--pinned", "--project", "p")) == [fork]
    assert re.search(r"(?s)one.*ok.*two.*abab", output(covey, "sessions", "show", fork))
    assert "No server is running" in output(covey, "schedule", "set", "s", "go", "--cron", "* * * * * *")
    assert "abab" in output(covey, "schedule", "run", "s")
    assert len(output(covey, "schedule", "history", "s").splitlines()) == 2
