import asyncio
import os
import time
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis.stateful import run_state_machine_as_test

from covey.store import Store, schema
from tests.conftest import BOTH


@pytest.fixture(params=BOTH)
def explore(request, tmp_path, monkeypatch):
    """Runs a machine against a real store, with a clock that it can move. `EXAMPLES=1000` searches for longer."""
    location = (
        tmp_path / "covey.db" if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()
    )
    bench, real_time = SimpleNamespace(commits=[], skipped=0), time.time
    monkeypatch.setattr(time, "time", lambda: real_time() + bench.skipped)
    chosen = settings(
        max_examples=int(os.environ.get("EXAMPLES", 30)),
        stateful_step_count=40,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate, Phase.shrink],
        suppress_health_check=list(HealthCheck),
    )
    with asyncio.Runner() as runner:
        bench.loop, bench.store = runner.get_loop(), Store(location, bench.commits.append)
        runner.run(schema.migrate(bench.store))
        yield lambda machine: run_state_machine_as_test(lambda: machine(bench), settings=chosen)
        runner.run(bench.store.aclose())
