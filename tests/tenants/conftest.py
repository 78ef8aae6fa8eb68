import asyncio
import json
from contextlib import aclosing
from dataclasses import dataclass

import httpx2
import pytest
from sqlalchemy import select

from covey import Client
from covey.store import Store
from covey.store.sql import Query
from covey.store.tables import Row
from covey.testing import Call, Failure
from tests.conftest import BOTH, faultless, on_demand
from tests.harness import project
from tests.harness.deployment import Deployment
from tests.harness.documents import PNG
from tests.harness.mcp_remote import Remote, consent
from tests.harness.waiting import until


def config(model_url, remote):
    models = "\n".join(
        f'[models.{alias}]\nmodel = "openai-chat:{alias}"\nbase_url = "{model_url}"\n{project.PRICE}'
        for alias in ("main", "spare", "reserved")
    )
    return f"""
{models}

[mcp.r]
url = "{remote.url}"
tenants = ["*"]

[mcp.private]
url = "{remote.url}"
tenants = ["acme"]

[agents.default]
model = "main"
models = ["spare"]
tools = ["fan_out", "tests.harness.tools:add", "tests.harness.tools:repeat"]
approve = ["add"]
max_tool_output_bytes = 1024
tenants = ["*"]

[agents.linked]
model = "main"
tools = ["mcp:r"]
tenants = ["*"]

[agents.prying]
model = "main"
tools = ["mcp:private"]
tenants = ["*"]

[agents.capped]
model = "main"
budget_usd = 2
tenants = ["*"]

[agents.private]
model = "main"
queue = "private"
tenants = ["acme"]

[budgets.monthly]
usd = 500
per = "month"
tenants = ["*"]

[schedules.declared]
cron = "0 0 1 1 *"
input = "go"
tenant = "initech"
user = "declared-user"
monthly_budget_usd = "0.000001"

[webhooks.ops]
url = "{remote.origin}/hook"
secret = "whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3"
tenants = ["*"]
"""


def script(request):
    """The prompt's first word says what to do."""
    word, _, rest = request.prompt.partition(" ")
    moves = {
        "ask": Call("add", {"a": 1, "b": 2}),
        "spread": [project.fan_out(f"child {rest}"), Call("repeat", {"text": rest, "times": 2000})],
        "read": Call("r__read"),
        "fail": Failure(401),
    }
    return moves[word] if word in moves and not request.turn else f"done {rest} {json.dumps(request.results)[:50]}"


def start(deployment):
    deployment.start(workers=0)
    if deployment.database_url:
        deployment.start_worker(COVEY_PUBLIC_URL=deployment.url)
    return deployment


@pytest.fixture(scope="session")
def provider():
    with Remote() as server:
        yield server


@pytest.fixture(scope="session")
def shared_services(request, session_model, provider):
    yield from on_demand(request, config(session_model.url, provider), start)


@pytest.fixture(params=BOTH)
def service(request, shared_services, model):
    model.script = script
    with faultless(shared_services(request.param)) as deployment:
        yield deployment


@dataclass
class Tenant:
    """A new key, and clients that send it."""

    deployment: Deployment
    name: str
    scope: str = "full"

    def __post_init__(self):
        self.key, url = self.deployment.client.create_key(self.name, scope=self.scope), self.deployment.url
        self.client = Client(url, self.key.key)
        self.http = httpx2.Client(base_url=url, headers={"Authorization": f"Bearer {self.key.key}"}, timeout=70)


def furnish(tenant, user, mark):
    """Gives a user one of everything, with `mark` in each text. Returns the ids by path parameter."""
    client, owner = tenant.client, {"user": user, "metadata": {"note": mark}}
    upload = tenant.http.post("/v1/files", data={"user": user}, files={"file": (f"{mark}.png", PNG)})
    run = client.run(f"spread {mark}", budget_usd=5, files=[upload.json()["id"]], **owner)
    session = client.create_session(**owner)
    client.run(f"hello {mark}", session_id=session.id)
    client.fork_session(session.id)
    batch = client.submit_batch([f"hello {mark}", f"ask {mark}", f"ask {mark}"], max_concurrency=1, name=mark, **owner)
    schedule = client.set_schedule(mark, "0 0 1 1 *", f"hello {mark}", **owner)
    client.wait(client.run_schedule(schedule.id).run_id)
    linked = client.run(f"read {mark}", agent="linked", **owner)
    consent(linked.waits[0].url)
    assert (run.status, client.wait(linked.id).status) == ("succeeded", "succeeded")
    client.run(f"fail {mark}", **owner)
    until(lambda: client.batch(batch.id).waits)
    return {
        "run_id": run.id,
        "call_id": next(call.id for m in client.messages(run.id) for call in m.tool_calls if call.name == "repeat"),
        "file_id": upload.json()["id"],
        "session_id": session.id,
        "batch_id": batch.id,
        "schedule": schedule.id,
        "connection_id": client.connections(user=user).data[0].id,
        "wait_id": client.run(f"ask {mark}", **owner).waits[0].id,
        "budget_id": client.budgets().data[0].id,
        "delivery_id": client.deliveries().data[0].id,
    }


def tables_with(deployment, text):
    async def search():
        async with aclosing(Store(deployment.database_url or deployment.folder / ".covey/covey.db")) as store:
            return {
                name
                for name, table in Row.metadata.tables.items()
                if any(text in str(tuple(row)) for row in await store.fetch(Query(select(table))))
            }

    return asyncio.run(search())


def refusal(response):
    return response.status_code, response.json().get("code")
