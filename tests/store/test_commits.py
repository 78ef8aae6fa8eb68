import asyncio
from contextlib import aclosing

import httpx2
import pytest

from covey import ApiError
from covey.journal import Note
from covey.store import Store, claims, endings, leases, schema, sweeps
from covey.store.claims import Fenced, Progress
from covey.store.costs import sum_costs
from covey.store.database import Unavailable
from covey.store.ledger import Attempt, CallStatus, Charge
from covey.store.submissions import submit_run
from covey.store.views import as_submitted
from tests.harness.runs import NEW, claimed, kinds, view

STEP = Note("ext.step", "{}")


async def test_writes_that_are_ready_together_share_a_transaction(store, commits):
    ids = await asyncio.gather(*(submit_run(store, NEW) for _ in range(100)))
    assert [[dispatch.run_id for dispatch in effects.dispatches] for effects in commits] == [ids]


async def test_a_bad_row_fails_only_its_own_write(store):
    held = [await claimed(store) for _ in range(9)]
    progress = [Progress(notes=[Note("ext.step", None) if n == 4 else STEP]) for n in range(9)]
    results = await asyncio.gather(*map(claims.commit_progress, [store] * 9, held, progress), return_exceptions=True)
    assert [isinstance(result, Exception) for result in results] == [n == 4 for n in range(9)]
    assert [len(await kinds(store, claim.run_id)) for claim in held] == [2, 2, 2, 2, 1, 2, 2, 2, 2]


async def test_of_many_claims_one_wins(store, location):
    run_id = await submit_run(store, NEW)
    async with aclosing(Store(location)) as other:
        results = await asyncio.gather(
            *(claims.claim_run(s, run_id, f"w{n}") for n, s in enumerate([store, other] * 5))
        )
    assert [claim.epoch for claim in results if claim] == [1]


async def test_a_late_write_is_refused_and_its_late_charge_still_settles_the_ledger(store):
    await leases.renew_lease(store.database, leases.Registration("w1", "w1", (), 1, 0.0), -1)
    old = await claimed(store)
    await claims.commit_progress(store, old, Progress(attempt=Attempt(1, "m")))
    await sweeps.recover_orphans(store, "w2")
    new = await claims.claim_run(store, old.run_id, "w2")

    async def books():
        run, [total] = await view(store, old.run_id), await sum_costs(store, ["default"], 0, 1e12, ())
        assert (run.cost_usd, run.cost_complete, run.usage) == (total.cost_usd, total.cost_complete, total.usage)
        return str(run.cost_usd), run.cost_complete, run.usage.model_calls

    assert await books() == ("0", False, 1)
    with pytest.raises(Fenced):
        late = Progress(notes=[STEP], charges=[Charge(1, CallStatus.ANSWERED, 5_000_000, 7, 1)])
        await claims.finish_run(store, old, late, output='"stale"')
    assert await books() == ("0.005", True, 1)
    await claims.finish_run(store, new, Progress(), output='"fresh"')
    assert (await view(store, old.run_id)).output == "fresh"
    assert await kinds(store, old.run_id) == ["run.started", "run.requeued", "run.resumed", "run.succeeded"]


async def test_a_live_lease_keeps_its_runs(store):
    await leases.renew_lease(store.database, leases.Registration("w1", "w1", (), 1, 0.0), 60)
    claim = await claimed(store)
    await sweeps.recover_orphans(store, "w2")
    assert (await view(store, claim.run_id)).status == "running"


async def test_another_tenant_can_neither_cancel_nor_retry(store):
    run_id = await submit_run(store, NEW)
    for attempt in (endings.cancel_run(store, "acme", run_id, None), endings.retry_run(store, "acme", run_id)):
        with pytest.raises(ApiError, match="no run"):
            await attempt
    assert (await view(store, run_id)).status == "queued"


async def test_a_deadlock_is_retried(postgres):
    url = postgres.new_database()
    async with aclosing(Store(url)) as left, aclosing(Store(url)) as right:
        await schema.migrate(left)
        a, b = await submit_run(left, NEW), await submit_run(left, NEW)
        locked, tries = asyncio.Barrier(2), []

        def cross(store, first, second):
            async def apply(tx):
                tries.append(first)
                if len(tries) <= 2:
                    await locked.wait()
                tx.append(await tx.existing(second), STEP)

            return store.write(apply, [first])

        await asyncio.gather(cross(left, a, b), cross(right, b, a))
        assert (len(tries), await kinds(left, a), await kinds(left, b)) == (3, ["ext.step"], ["ext.step"])


@pytest.mark.parametrize("delivered", [True, False])
async def test_a_connection_lost_at_commit_applies_the_step_exactly_once(postgres, delivered):
    url, armed = httpx2.URL(postgres.new_database()), []

    async def relay(client_reader, client):
        server_reader, server = await asyncio.open_connection(url.host, url.port)

        async def pipe(reader, writer):
            while data := await reader.read(65536):
                if armed and writer is server and b"COMMIT" in data:
                    armed.clear()
                    client.close()
                    server.write(data if delivered else b"")
                    break
                writer.write(data)
            writer.close()

        await asyncio.gather(pipe(client_reader, server), pipe(server_reader, client), return_exceptions=True)

    proxy = await asyncio.start_server(relay, "127.0.0.1", 0)
    async with aclosing(Store(str(url.copy_with(port=proxy.sockets[0].getsockname()[1])))) as store:
        await schema.migrate(store)
        claim = await claimed(store)
        armed.append(True)
        await claims.commit_progress(store, claim, Progress(notes=[STEP]))
        assert (armed, await kinds(store, claim.run_id)) == ([], ["run.started", "ext.step"])
    proxy.close()


async def test_writes_and_leases_leave_a_server_that_has_become_read_only(postgres):
    url = postgres.new_database()
    alter = (
        f"BEGIN READ WRITE; ALTER DATABASE {url.rpartition('/')[2]} SET default_transaction_read_only = {{}}; COMMIT"
    )
    async with aclosing(Store(url)) as store:
        await schema.migrate(store)
    postgres.sql(url, alter.format("on"))
    async with aclosing(Store(url)) as store:
        worker = leases.Registration("worker_1", "one", ("default",), 1, 0.0)
        with pytest.raises(Unavailable, match="read-only"):
            await leases.renew_lease(store.database, worker, 10)
        with pytest.raises(Unavailable, match="read-only"):
            async with store.database.transaction():
                pass
        postgres.sql(url, alter.format("off"))  # Only a new connection sees it, as with a new primary.
        await leases.renew_lease(store.database, worker, 10)
        assert (await view(store, await submit_run(store, NEW))).status == "queued"


async def test_a_run_as_submitted_is_the_run_as_stored(store):
    run_id = await submit_run(store, NEW)
    stored = await view(store, run_id)
    assert as_submitted(run_id, NEW).model_copy(update={"created_at": stored.created_at}) == stored
