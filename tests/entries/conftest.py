import pytest

from tests.conftest import faultless, on_demand
from tests.harness import project


def config(url):
    functions = ("story", "concurrent", "race", "crashing", "changing", "fragile", "misuse")
    functions += ("mended", "photo_finish", "pool")
    return "\n".join(
        [
            project.config(url).split("[agents.")[0],
            *(f'[agents.{f}]\nentry = "tests.entries.flows:{f}"\nmodel = "main"\nmax_steps = 50' for f in functions),
            *(f'[agents.{name}]\nentry = "tests.entries.agents:{name}"' for name in ("researcher", "stranger", "wary")),
            """
[agents.plain]
model = "main"

[agents.tooled]
model = "main"
tools = ["tests.entries.flows:survey", "tests.entries.flows:consult"]
hooks = ["tests.entries.flows:before_tool_use"]
subagents = ["plain"]

[agents.guarded]
entry = "tests.entries.agents:researcher"
forbidden_tools = ["hold"]
approve = ["note"]

[agents.chat]
entry = "tests.entries.agents:modelless"
model = "dear"
max_output_tokens = 1000

[agents.streamed]
entry = "tests.entries.agents:streamed"
model = "main"
""",
        ]
    )


@pytest.fixture(scope="session")
def one_slot(request, session_model):
    """With one slot, a run that held its own while it waited for others would hang."""
    url = session_model.url
    yield from on_demand(request, config(url), lambda deployment: deployment.start("--concurrency", 1), MODEL_URL=url)


@pytest.fixture
def covey(one_slot, model):
    with faultless(one_slot("postgresql")) as deployment:
        yield deployment


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "marks").touch()
    yield path
    (tmp_path / "marks.open").touch()
