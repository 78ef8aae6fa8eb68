"""Drives the store as a worker would, with no worker."""

from covey.definition import Definition
from covey.store import claims, fanouts, replay, views
from covey.store.submissions import NewRun, submit_run

NEW = NewRun("default", "agent", Definition(), "go", "default")


async def claimed(store, worker="w1"):
    return await claims.claim_run(store, await submit_run(store, NEW), worker)


def view(store, run_id):
    return views.get_run(store, "default", run_id)


async def kinds(store, run_id):
    return [entry.kind for entry in await replay.read_entries(store, run_id, 0, 10**6)]


def join(store, claim, group_id, count, width):
    return fanouts.join_group(store, claim, fanouts.FanOut(group_id, lambda: [NEW] * count, width, None, 10**6))


async def runs_where(store, **filters):
    return (await views.list_runs(store, "default", views.RunFilter(**filters), limit=10**4)).data
