"""A deploy in which the API has a config that some workers do not have yet."""

import signal
from contextlib import aclosing

from covey.journal import ToolFinished
from covey.store import Store, claims, declines, schema, sweeps
from covey.store.claims import Progress
from covey.testing import Call
from covey.types import RunError
from tests.harness import project
from tests.harness.project import steps
from tests.harness.runs import claimed, view
from tests.harness.waiting import until
from tests.operations.scraping import scrape

CODE = """
def shout(text: str) -> str:
    return text.upper()

def on_start(ctx, input):
    pass

async def flow(ctx, input):
    return "ok"
"""
NEEDS = {"tool": "release:shout", "hook": "release:on_start", "entry": "release:flow", "model": "new", "server": "new"}


def new_config(model):
    return f"""{project.config(model.url)}
[models.new]
model = "openai-chat:new"
base_url = "{model.url}"
api_key = "${{PROVIDER_KEY}}"
[mcp.new]
command = "false"
[agents]
tool = {{ model = "main", tools = ["release:shout"] }}
hook = {{ model = "main", hooks = ["release:on_start"] }}
entry = {{ model = "main", entry = "release:flow" }}
model = {{ model = "new" }}
server = {{ model = "main", tools = ["mcp:new"], on_server_error = "skip" }}
"""


def half_deployed(deploy, model, patience):
    """Returns the deployment, its old worker, and where the new release's config is."""
    deployment = deploy(COVEY_HAND_BACK_SECONDS=str(patience))
    (release := deployment.folder / "next").mkdir()
    (release / "release.py").write_text(CODE)
    (config := release / "covey.toml").write_text(new_config(model))
    old = deployment.spawn("worker")
    deployment.url = deployment.spawn("api", "--port", 0, COVEY_CONFIG=str(config)).url
    return deployment, old.ready(), str(config)


def test_a_run_waits_for_a_worker_that_has_its_tool_hook_entry_model_or_server(deploy, model):
    deployment, old, config = half_deployed(deploy, model, 600)
    model.script = lambda request: steps(Call("shout", {"text": "hi"}))(request) if request.prompt == "tool" else "ok"
    runs = {agent: deployment.client.submit(agent, agent=agent) for agent in NEEDS}
    until(lambda: all(f"[{run.id}]: This worker cannot run it" in old.log for run in runs.values()))
    assert model.requests == []
    assert deployment.client.run("the old worker works on").output == "ok"
    deployment.start_worker(COVEY_CONFIG=config)
    assert old.end(signal.SIGTERM) == 0
    for agent, run in runs.items():
        assert deployment.client.wait(run.id).output == ('["HI"]' if agent == "tool" else "ok")
        declined = deployment.events(run, "run.declined")[0].data
        assert repr(NEEDS[agent]) in declined["message"]
        assert str(old.pid) in declined["worker"]
    assert scrape(deployment)("hand_backs_total", reason="unfit") >= len(NEEDS)


def test_with_no_such_worker_it_fails_after_a_few_tries_and_can_be_retried(deploy, model):
    deployment, old, config = half_deployed(deploy, model, 1.5)
    run = deployment.client.run("go", agent="tool")
    assert (run.error.code, len(deployment.events(run, "run.declined"))) == ("config_error", 3)
    assert run.error.message.startswith("The tool 'release:shout' cannot be loaded")
    assert run.error.message.endswith("No worker could run it in 4 tries over 1.5 s.")
    assert (run.finished_at - run.started_at).total_seconds() >= 1.5
    old.end(signal.SIGTERM)
    deployment.start_worker(COVEY_CONFIG=config)
    assert deployment.client.wait(deployment.client.retry(run.id).id).output == "ok"


async def test_a_step_between_two_deploys_gives_a_run_its_patience_back(tmp_path):
    async with aclosing(Store(tmp_path / "db")) as store:
        await schema.migrate(store)
        claim, error, verdicts = await claimed(store), RunError(code="config_error", message="Lacking."), []
        for notes in ([], [ToolFinished("call", "tool", "done").note()], []):
            verdicts.append(await declines.decline_run(store, claim, Progress(notes), "old", error, 0.01))
            while (await view(store, claim.run_id)).status == "waiting":
                await sweeps.fire_due_waits(store)
            claim = await claims.claim_run(store, claim.run_id, "old")
        assert (verdicts, claim) == ([True, True, False], None)
