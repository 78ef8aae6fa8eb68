"""Stores the database of this release's schema: real work on a real server, which is then killed."""

import asyncio
import json
import re
import tempfile
import time
from contextlib import aclosing
from datetime import UTC, datetime, timedelta
from pathlib import Path

from covey import Client
from covey.keys import parse_secret_keys
from covey.store import Store, schema
from covey.testing import ScriptedModel
from covey.vault import Vault
from tests.harness.deployment import Deployment
from tests.harness.project import ENVIRONMENT
from tests.harness.waiting import until
from tests.operations.stored import CONFIG, FOLDER, SECRET, VAULT_KEY, read_tables
from tests.operations.stored.work import script


def work(deployment):
    """Returns with the one slot taken, so that what comes due from then on stays undone."""
    client, soon = deployment.client, datetime.now(UTC) + timedelta(seconds=20)
    made = {name: client.run(name) for name in ("finished", "failed")}
    made["tree"] = client.wait(client.submit("tree").id)
    made["poor"] = client.wait(client.submit("poor", budget_usd="0.105").id)
    made["flow"] = client.wait(client.submit("flow", agent="flow").id)
    made["session"] = client.create_session()
    client.run("first message", session_id=made["session"].id)
    key = client.create_key("acme").key
    made["foreign"] = Client(deployment.url, key).run("foreign")
    made["batch"] = client.submit_batch([f"row {n}" for n in range(4)], limit=2, max_concurrency=1)
    client.wait_batch(made["batch"].id)
    made["running"] = client.submit("running")
    until(lambda: "cut off" in (deployment.folder / "marks").read_text())
    client.extend_batch(made["batch"].id)
    client.pause_batch(made["batch"].id)
    made["queued"] = client.submit("queued")
    made["delayed"] = client.submit("delayed", start_at=soon)
    made["schedule"] = client.set_schedule("every-minute", f"{soon.second} * * * * *", "fired")
    return {name: thing.id for name, thing in made.items()} | {"key": key}


async def read(database):
    async with aclosing(Store(database)) as store:
        await Vault(store, parse_secret_keys(VAULT_KEY)).first(*SECRET)
    return await schema.with_connection(database, read_tables)


def main():
    with tempfile.TemporaryDirectory() as folder, ScriptedModel(script) as model:
        environment = {**ENVIRONMENT, "MODEL_URL": model.url, "COVEY_SECRET_KEY": VAULT_KEY}
        with Deployment(Path(folder), CONFIG, **environment) as deployment:
            deployment.start("--concurrency", 1)
            ids = work(deployment)
        tables = asyncio.run(read(Path(folder, ".covey/covey.db")))
    names = tables["workers"]["columns"].index("name")
    for worker in tables["workers"]["rows"]:
        worker[names] = "covey-1@stored"
    text = json.dumps({"made_at": time.time(), "ids": ids, "tables": tables})
    path = FOLDER / f"{schema.REVISION}.json"
    path.write_text(re.sub(r'(?<=\],) (?=\[)|(?<=[,{]) ?(?="\w+": \{)|(?<="rows": \[)', "\n", text) + "\n")
    print(f"Wrote {path}.")


if __name__ == "__main__":
    main()
