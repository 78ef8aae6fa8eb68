from contextlib import aclosing

import pytest

from covey.store import Store, schema
from tests.conftest import BOTH


@pytest.fixture(params=BOTH)
def location(request, tmp_path):
    return tmp_path / "covey.db" if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()


@pytest.fixture
def commits():
    return []


@pytest.fixture
async def store(location, commits):
    async with aclosing(Store(location, commits.append)) as store:
        await schema.migrate(store)
        yield store
