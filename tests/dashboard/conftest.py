import pytest

from tests.conftest import BOTH, lent, on_demand
from tests.dashboard.site import Visitor, config
from tests.harness.mcp_remote import Remote


@pytest.fixture(scope="session")
def sites(request, session_model):
    with Remote() as remote:
        yield from on_demand(request, config(session_model.url, remote.url))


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
