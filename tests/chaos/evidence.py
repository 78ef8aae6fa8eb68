"""Everything that the checker reads: Covey's records on one side, and what others saw on the other."""

import json
import shutil
from collections import defaultdict
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from types import SimpleNamespace

import asyncpg

from covey import Run
from covey.types.batches import Batch
from tests.chaos import leaks
from tests.chaos.faults import Injected
from tests.chaos.fleet import WORKERS, Exit
from tests.chaos.jobs import HOME
from tests.chaos.load import Diary
from tests.chaos.outside import Billed, Effect

_TABLES = {
    "journal": "SELECT * FROM journal ORDER BY run_id, seq",
    "ledger": "SELECT * FROM ledger",
    "budgets": "SELECT * FROM budgets",
    "firings": "SELECT * FROM firings ORDER BY scheduled_at",
    "open_waits": "SELECT * FROM waits WHERE outcome IS NULL",
}


@dataclass
class Lull:
    """A moment after the faults at which every run had either ended or parked."""

    messages: int
    tasks: dict[str, int]
    """By worker, as Celery's remote control reports them."""

    @property
    def quiet(self):
        return not self.messages and list(self.tasks.values()) == [0] * WORKERS


@dataclass
class Evidence:
    # Covey's account: through the API,
    runs: list[Run]
    listed: dict[str, list[str]]
    """The ids of the runs that each tenant is shown."""
    batch: Batch
    total_usd: Decimal
    # and in its tables.
    journal: list
    ledger: list
    budgets: list
    firings: list
    open_waits: list
    # Everyone else's.
    diary: Diary
    billed: list[Billed]
    effects: list[Effect]
    faults: list[Injected]
    exits: list[Exit]
    lull: Lull
    secrets: int
    searched_bytes: int
    leaks: list[tuple[str, str]]

    @cached_property
    def by_prompt(self):
        return {run.input: run for run in self.runs}

    @cached_property
    def by_serial(self):
        return {call.serial: call for call in self.billed}

    @cached_property
    def children(self):
        return grouped(self.runs, lambda run: run.parent_id)

    @cached_property
    def entries(self):
        return grouped(self.journal, lambda entry: entry.run_id)

    @cached_property
    def calls(self):
        return grouped(self.billed, lambda call: call.prompt)

    @cached_property
    def replies(self):
        """The serials of each run's committed replies, in order."""
        found = defaultdict(list)
        for entry in self.journal:
            if entry.kind == "model.replied":
                found[entry.run_id].append(entry.data["reply"]["parts"][0]["content"])
        return found


def grouped(items, key):
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


async def records(clients, database_url, batch_id):
    found = {"runs": [], "listed": {}, "total_usd": 0, "batch": await clients[HOME].batch(batch_id)}
    for tenant, client in clients.items():
        found["runs"] += (runs := [run async for run in _runs(client)])
        found["listed"][tenant] = [run.id for run in runs]
        found["total_usd"] += sum(cost.cost_usd for cost in await client.costs())
    connection = await asyncpg.connect(database_url)
    for name, query in _TABLES.items():
        found[name] = [SimpleNamespace(**row) for row in await connection.fetch(query)]
    await connection.close()
    for entry in found["journal"]:
        entry.data = json.loads(entry.data)
    return found


async def _runs(client):
    page = None
    while page is None or page.next_cursor:
        page = await client.runs(include_subagents=True, limit=1000, cursor=page and page.next_cursor)
        for run in page.data:
            yield run


def search_for_secrets(fleet, secrets, runs):
    """In the dumps, every process's log, what the model was sent and what the API returned."""
    folder = fleet.folder
    fleet.keep_redis_files()
    (folder / "database.dump").write_text(fleet.postgres.dump(fleet.database_url))
    (folder / "api.dump").write_text("\n".join(run.model_dump_json(exclude={"waits"}) for run in runs))
    for name, server in (("postgres", fleet.postgres), ("redis", fleet.redis)):
        shutil.copy(server.folder / "log", folder / f"{name}.log")
    paths = [*folder.glob("*.dump"), *folder.glob("*.log")]
    size = sum(path.stat().st_size for path in paths)
    return {"secrets": len(secrets), "searched_bytes": size, "leaks": leaks.find(secrets, paths)}
