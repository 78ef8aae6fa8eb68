from contextlib import ExitStack

import pytest

from tests.conftest import BOTH, lent
from tests.dashboard.site import Visitor, config
from tests.harness import project
from tests.harness.deployment import Deployment
from tests.harness.mcp_remote import Remote
from tests.harness.services import Redis


@pytest.fixture(scope="session")
def sites(request, tmp_path_factory, session_model):
    started = {}

    def get(kind):
        if kind not in started:
            urls = []
            if kind == "postgresql":
                urls = [request.getfixturevalue("postgres").new_database(), stack.enter_context(Redis()).url]
            text = config(session_model.url, stack.enter_context(Remote()).url)
            started[kind] = stack.enter_context(
                Deployment(tmp_path_factory.mktemp(kind), text, *urls, **project.ENVIRONMENT)
            )
            started[kind].start()
        return started[kind]

    with ExitStack() as stack:
        yield get


@pytest.fixture
def kind():
    return "sqlite"


on_both = pytest.mark.parametrize("kind", BOTH)


@pytest.fixture
def site(sites, kind, model):
    yield from lent(sites(kind))


@pytest.fixture
def visitor(site):
    return Visitor(site.url, site.api_key)


@pytest.fixture
def new_key(site):
    return lambda tenant, scope="full": site.http.post("/v1/keys", json={"tenant": tenant, "scope": scope}).json()
