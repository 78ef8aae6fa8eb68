import pytest

from covey import ApiError
from tests.automation.receiver import SECRET, Receiver
from tests.conftest import BOTH, lent, on_demand
from tests.harness import project
from tests.store.conftest import commits, location, store  # noqa: F401


def config(model_url, *more):
    return f"""
{project.config(model_url)}

[models.small]
model = "openai-chat:small"
base_url = "{model_url}"
context_window = 4000
{project.PRICE}

[agents.careful]
model = "main"
tools = {project.TOOLS}
subagents = ["reader"]
approve = ["effect", "rep*"]

[agents.hasty]
model = "main"
tools = {project.TOOLS}
approve = ["effect"]
wait_timeout = "300ms"

[agents.hooked]
model = "main"
tools = {project.TOOLS}
subagents = ["reader"]
hooks = ["tests.automation.hooks", "tests.automation.hooks:Second"]
forbidden_tools = ["crash"]
approve = ["repeat"]

[agents.stalled]
model = "main"
tools = ["tests.harness.tools:effect"]
hooks = ["tests.automation.hooks:Stalling.before_tool_use"]
tool_timeout = "100ms"

[agents.forgetful]
model = "small"
summary_model = "spare"
max_output_tokens = 200
tools = ["tests.harness.tools:repeat"]

[agents.exact]
model = "small"
compact = false
tools = ["tests.harness.tools:repeat"]

[agents.late]
model = "main"
tools = ["tests.automation.tools:latecomer"]

[agents.judged]
model = "main"
judge_model = "spare"
max_goal_checks = 3
tools = ["tests.harness.tools:add", "fan_out"]
""" + "\n".join(more)


def webhook(name, receiver, *lines):
    return "\n".join([f"[webhooks.{name}]", f'url = "{receiver.origin}/{name}"', f'secret = "{SECRET}"', *lines, ""])


@pytest.fixture(scope="session")
def receiver():
    with Receiver() as server:
        yield server


@pytest.fixture(scope="session")
def automated(request, session_model, receiver):
    flaky = webhook("flaky", receiver, 'events = ["run.timed_out"]', "retry_for = 1")
    yield from on_demand(request, config(session_model.url, webhook("ops", receiver), flaky))


@pytest.fixture(params=BOTH)
def covey(request, automated, model):
    yield from lent(automated(request.param), "held up")


one_kind = pytest.mark.parametrize("covey", ["postgresql"], indirect=True)


def refusal(action, *arguments, **options):
    with pytest.raises(ApiError) as caught:
        action(*arguments, **options)
    return caught.value


def said(request):
    """What a model was shown, without its instructions. Checks that each call is followed by its result."""
    open_calls = []
    for message in request.messages:
        if message["role"] == "tool":
            open_calls.remove(message["tool_call_id"])
        else:
            assert not open_calls
            open_calls = [call["id"] for call in message.get("tool_calls", ())]
    assert not open_calls
    return [message.get("content") for message in request.messages if message["role"] != "system"]
