import itertools
from contextlib import ExitStack, contextmanager
from functools import cache

import pytest

from covey.testing import ScriptedModel
from tests.harness import project
from tests.harness.deployment import Deployment
from tests.harness.services import Postgres, Redis

BOTH = ["sqlite", "postgresql"]


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def session_model():
    with ScriptedModel(project.steps()) as model:
        yield model


@pytest.fixture
def model(session_model):
    session_model.script = lambda request: "ok"
    session_model.requests.clear()
    session_model.billed.clear()
    return session_model


def on_demand(request, config, start=Deployment.start, **environment):
    """For a session's fixture: starts each kind of deployment when it is first needed, and keeps it for all tests."""

    @cache
    def get(kind):
        urls = []
        if kind == "postgresql":
            urls = [request.getfixturevalue("postgres").new_database(), stack.enter_context(Redis()).url]
        folder = request.getfixturevalue("tmp_path_factory").mktemp(kind)
        deployment = stack.enter_context(Deployment(folder, config, *urls, **project.ENVIRONMENT, **environment))
        start(deployment)
        return deployment

    with ExitStack() as stack:
        yield get


@pytest.fixture(scope="session")
def running(request, session_model):
    yield from on_demand(request, project.config(session_model.url))


@contextmanager
def faultless(deployment, *signs):
    """It logs no traceback meanwhile, nor any of these other signs of trouble."""
    before = {sign: deployment.logs.count(sign) for sign in ("Traceback", *signs)}
    yield deployment
    assert {sign: deployment.logs.count(sign) for sign in before} == before, deployment.logs


def lent(deployment, *signs):
    """For one test of the many that share it: its work is ended afterwards, and it must have logged no fault."""
    with faultless(deployment, *signs):
        yield deployment
        client = deployment.client
        for schedule in client.schedules().data:
            client.delete_schedule(schedule.id)
        for batch in client.batches().data:
            if batch.finished_at is None:
                client.cancel_batch(batch.id)
        for status in ("queued", "running", "waiting"):
            for run in client.runs(status=status, limit=1000).data:
                client.cancel(run.id)


@pytest.fixture(params=BOTH)
def covey(request, running, model):
    yield from lent(running(request.param))


@pytest.fixture
def redis():
    with Redis(password="redis-password-0123456789") as server:
        yield server


@pytest.fixture
def deploy(request, tmp_path, model):
    """Makes a deployment of the test's own, not yet started. Its lease is short unless the test says otherwise."""
    numbers = itertools.count()

    def make(kind="postgresql", config=None, postgres=None, **environment):
        urls = []
        if kind == "postgresql":
            database = (postgres or request.getfixturevalue("postgres")).new_database("database-password-0123456789")
            urls = [database, request.getfixturevalue("redis").url]
        (folder := tmp_path / f"deployment{next(numbers)}").mkdir()
        environment = {**project.ENVIRONMENT, "COVEY_LEASE_SECONDS": "3", **environment}
        return stack.enter_context(Deployment(folder, config or project.config(model.url), *urls, **environment))

    with ExitStack() as stack:
        yield make


@pytest.fixture
def marks(tmp_path):
    """Makes files for tools to mark. Their gates open when the test ends, so that no thread is left hanging."""
    made = []

    def make():
        made.append(project.Marks(tmp_path / f"marks{len(made)}"))
        return made[-1]

    yield make
    for each in made:
        each.open_gate()
