import asyncio
import random
from contextlib import aclosing, suppress
from unittest.mock import create_autospec

import pytest

from covey.store import Store, claims, endings, parking
from covey.store.claims import Fenced, Progress
from covey.store.transaction import Transaction
from covey.store.waits import Want
from covey.types import WaitKind
from tests.harness.runs import claimed, join, kinds, runs_where, view

CHILDREN = [Want(WaitKind.CHILDREN, "g")]


async def finish(store, run_id):
    if claim := await claims.claim_run(store, run_id, "w"):
        with suppress(Fenced):
            await claims.finish_run(store, claim, Progress(), output="1")


def published(commits):
    return [dispatch.run_id for effects in commits for dispatch in effects.dispatches]


async def test_only_the_window_is_published_and_a_replay_creates_nothing(store, commits):
    parent = await claimed(store)
    assert [await join(store, parent, "g", 10, 3) for _ in range(2)] == [False, False]
    members = [run.id for run in await runs_where(store, parent_id=parent.run_id)]
    assert (len(members), published(commits)[1:]) == (10, members[:3])
    assert await claims.claim_run(store, members[3], "w") is None
    await finish(store, members[1])
    assert published(commits)[1:] == members[:4]


@pytest.mark.parametrize("seed", range(8))
async def test_however_parking_finishing_and_cancelling_race_the_parent_is_queued_once(store, location, commits, seed):
    chance = random.Random(seed)
    parent = await claimed(store)
    await join(store, parent, "g", 6, 6)
    members = await runs_where(store, parent_id=parent.run_id)
    async with aclosing(Store(location, commits.append)) as other:
        stores = [store, other]
        moves = [finish(chance.choice(stores), member.id) for member in members]
        moves += [
            endings.cancel_run(chance.choice(stores), "default", m.id, m.parent_id) for m in chance.sample(members, 2)
        ]
        moves += [parking.park_run(chance.choice(stores), parent, Progress(), CHILDREN)]
        chance.shuffle(moves)
        cut = chance.randrange(len(moves))
        await asyncio.gather(*moves[:cut])
        await asyncio.gather(*moves[cut:])
    run = await view(store, parent.run_id)
    assert (run.status, run.waits, published(commits).count(run.id)) == ("queued", [], 2)
    assert (await kinds(store, run.id)).count("subagent.finished") == 6
    assert await join(store, await claims.claim_run(store, run.id, "w"), "g", 6, 6)


async def test_children_that_ended_before_the_park_are_not_missed(store):
    parent = await claimed(store)
    await join(store, parent, "g", 1, 1)
    await finish(store, (await runs_where(store, parent_id=parent.run_id))[0].id)
    await parking.park_run(store, parent, Progress(), CHILDREN)
    assert (await view(store, parent.run_id)).status == "queued"


@pytest.mark.parametrize("seed", range(4))
async def test_a_cancel_that_races_new_grandchildren_leaves_none_behind(store, location, seed):
    root = await claimed(store)
    await join(store, root, "g", 5, 5)
    children = [await claims.claim_run(store, run.id, "w") for run in await runs_where(store, parent_id=root.run_id)]
    async with aclosing(Store(location)) as other:
        moves = [join(other, child, f"g{n}", 3, 2) for n, child in enumerate(children)]
        await view(other, root.run_id)
        moves.insert(seed, endings.cancel_run(store, "default", root.run_id, None))
        results = await asyncio.gather(*moves, return_exceptions=True)
    assert all(result in (None, False) or isinstance(result, Fenced) for result in results)
    assert {run.status for run in await runs_where(store)} == {"cancelled"}


async def test_cancelling_a_tree_takes_no_more_statements_for_more_parked_children(store, monkeypatch):
    async def statements_to_cancel(count):
        root = await claimed(store)
        await join(store, root, f"g{count}", count, count)
        children = await runs_where(store, parent_id=root.run_id)
        held = await asyncio.gather(*(claims.claim_run(store, child.id, "w") for child in children))
        await asyncio.gather(
            *(parking.park_run(store, claim, Progress(), [Want(WaitKind.TIMER, "", 1e10)]) for claim in held)
        )
        with monkeypatch.context() as patch:
            patch.setattr(
                Transaction, "fetch", fetch := create_autospec(Transaction.fetch, side_effect=Transaction.fetch)
            )
            await endings.cancel_run(store, "default", root.run_id, None)
        assert {(run.status, len(run.waits)) for run in await runs_where(store)} == {("cancelled", 0)}
        return fetch.call_count

    assert await statements_to_cancel(2) == await statements_to_cancel(50)
