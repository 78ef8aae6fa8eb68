import pkgutil
from importlib import import_module

import pytest

import covey.store
from covey.store.sql import Query


@pytest.mark.parametrize("dialect", ["sqlite", "postgresql"])
def test_every_statement_compiles(dialect):
    """They are compiled at their first use, which for some is an outage."""
    names = [each.name for each in pkgutil.walk_packages(covey.store.__path__, "covey.store.")]
    modules = [import_module(name) for name in names if ".migrations" not in name]
    queries = {value for module in modules for value in vars(module).values() if isinstance(value, Query)}
    assert len([query.compiled(dialect) for query in queries]) > 100
