"""Every release opens the database of every earlier one, and goes on with its work. So does a restored backup."""

import asyncio
import json
import os
import re
import subprocess
import sys
from contextlib import aclosing
from decimal import Decimal
from pathlib import Path

import pytest

from covey import Client
from covey.keys import new_secret_key, parse_secret_keys
from covey.store import Store, schema
from covey.vault import Vault
from tests.conftest import BOTH
from tests.harness.services import ROOT, program
from tests.harness.waiting import until
from tests.operations import stored
from tests.operations.stored.work import script

LATEST = stored.FOLDER / f"{schema.REVISION}.json"


def test_this_releases_schema_has_its_stored_database():
    assert LATEST.exists(), f"Run `{stored.MAKE}`."


@pytest.fixture
def filled(deploy, model, request):
    def make(kind, path):
        deployment = deploy(kind, stored.CONFIG, MODEL_URL=model.url)
        deployment.environment["COVEY_SECRET_KEY"] = stored.VAULT_KEY
        if kind == "postgresql":
            location = deployment.environment["COVEY_DATABASE_URL"] = request.getfixturevalue("postgres").new_database()
        else:
            (location := deployment.folder / ".covey/covey.db").parent.mkdir()
        return deployment, asyncio.run(stored.load(path, location))

    return make


def follow_runbook(heading, deployment):
    """Runs the first block of commands under a heading."""
    commands = re.search(rf"^#+ {heading}\n.*?```sh\n(.*?)```", (ROOT / "docs/runbook.md").read_text(), re.S | re.M)[1]
    path = [str(Path(each).parent) for each in (sys.executable, program("pg_dump"))]
    environment = deployment.environment | {"PATH": os.pathsep.join([*path, os.environ["PATH"]])}
    subprocess.run(["bash", "-euc", commands], cwd=deployment.folder, env=environment, check=True)


def restore_elsewhere(deployment, postgres):
    if deployment.database_url:
        follow_runbook("Back up a cluster", deployment)
        deployment.environment["COVEY_DATABASE_URL"] = postgres.new_database()
        follow_runbook("Restore a cluster", deployment)
    else:
        for name in ("api_key", "secret_key"):
            (deployment.folder / ".covey" / name).write_text(deployment.environment.pop(f"COVEY_{name.upper()}"))
        follow_runbook("Back up an embedded server", deployment)
        (deployment.folder / ".covey").rename(deployment.folder / "lost")
        (deployment.folder / "backup").rename(deployment.folder / ".covey")


@pytest.mark.parametrize("kind", BOTH)
@pytest.mark.parametrize("path", sorted(stored.FOLDER.glob("*.json")), ids=lambda path: path.stem)
def test_it_opens_and_resumes_after_a_backup_and_a_restore(filled, postgres, model, path, kind):
    deployment, ids = filled(kind, path)
    restore_elsewhere(deployment, postgres)
    model.script = script
    deployment.start()
    client = deployment.client

    def answer(name):
        return json.loads(deployment.reaches(client.get(ids[name]), "succeeded").output)

    assert (answer("finished"), client.get(ids["finished"]).cost_usd) == (["marked finished"], Decimal("0.02"))
    assert [message.role for message in client.messages(ids["finished"])] == ["user", "assistant", "tool", "assistant"]
    assert client.get(ids["failed"]).error.code == "model_rejected"
    assert [run.id for run in Client(deployment.url, ids["key"]).runs().data] == [ids["foreign"]]

    [approval], [budget] = ([w for w in client.get(ids[name]).waits if w.kind.on_person] for name in ("tree", "poor"))
    assert (approval.kind, budget.kind, client.batch(ids["batch"]).status) == ("approval", "budget", "paused")
    client.approve(approval.id)
    client.answer(client.get(ids["flow"]).waits[0].id, "yes")
    client.set_run_budget(ids["poor"], 1)
    client.resume_batch(ids["batch"])
    quick, careful = json.loads(answer("tree")[0])
    assert (quick["status"], json.loads(careful["output"])) == ("succeeded", ["marked before paying", "marked paid"])
    assert client.get(ids["tree"]).cost_usd == Decimal("0.05")
    assert (answer("poor"), answer("queued"), answer("delayed")) == (["marked within budget"], ["queued"], ["delayed"])
    assert answer("flow") == ["marked before asking", "yes"]
    assert "outcome is unknown" in answer("running")[0]
    client.wait_batch(ids["batch"])
    assert [row.output for row in client.results(ids["batch"])] == [f'["row {n}"]' for n in range(4)]
    assert client.run("second", session_id=ids["session"]).output == '["first message", "second"]'
    until(lambda: client.runs(schedule_id=ids["schedule"], status="succeeded").data, "the schedule to fire")

    assert (deployment.folder / "marks").read_text() == "paid\n"
    assert sorted((request.prompt, request.turn) for request in model.requests if request.prompt != "fired") == [
        *[("careful child", 1), ("delayed", 0), ("poor", 1), ("queued", 0), ("row 2", 0), ("row 3", 0)],
        *[("running", 1), ("second", 0), ("tree", 1)],
    ]
    assert "Traceback" not in deployment.logs


async def test_the_vaults_key_is_rotated_as_the_runbook_says(deploy, model):
    deployment = await asyncio.to_thread(deploy, config=stored.CONFIG, MODEL_URL=model.url)
    old, new = deployment.environment["COVEY_SECRET_KEY"], new_secret_key()

    def run(command, *keys):
        return deployment.spawn(command, COVEY_SECRET_KEY=",".join(keys)).wait()

    async with aclosing(Store(deployment.database_url)) as store:
        await Vault(store, parse_secret_keys(old)).first(*stored.SECRET)
        assert (run("check", new), "none of the keys" in deployment.logs) == (2, True)
        assert [run("check", old, new), run("reencrypt", new, old), run("check", new)] == [0, 0, 0]
        assert await Vault(store, parse_secret_keys(new)).get(stored.SECRET[0]) == stored.SECRET[1]


@pytest.mark.parametrize("path", sorted(stored.FOLDER.glob("*.json")), ids=lambda path: path.stem)
async def test_its_secrets_still_open(path, tmp_path):
    await stored.load(path, tmp_path / "db")
    async with aclosing(Store(tmp_path / "db")) as store:
        await schema.migrate(store)
        assert await Vault(store, parse_secret_keys(stored.VAULT_KEY)).get(stored.SECRET[0]) == stored.SECRET[1]
