"""The outbox over days, with a clock that the test sets."""

from contextlib import aclosing
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from covey.store import Store, deliveries, transaction
from covey.store.outbox import Once, raise_event
from covey.types.webhooks import DeliveryAttempt

DAY = 86_400


@pytest.fixture
async def outbox(store, location, monkeypatch):
    async def send(once=None, commit=True):
        async def apply(tx):
            raise_event(tx, "default", None, "run.failed", {"day": box.now / DAY}, once)
            if not commit:
                raise RuntimeError

        await box.store.write(apply)

    async def log():
        return (await deliveries.list_deliveries(store, "default", 100, None)).data[::-1]

    box = SimpleNamespace(now=0, send=send, log=log)
    for module in (transaction, deliveries):
        monkeypatch.setattr(module, "time", SimpleNamespace(time=lambda: box.now))
    async with aclosing(Store(location, receivers=lambda *_: ["ops"])) as box.store:
        yield box


async def test_an_event_is_raised_only_with_its_cause(outbox):
    with pytest.raises(RuntimeError):
        await outbox.send(commit=False)
    assert await outbox.log() == []


async def test_a_once_only_event_comes_again_after_its_time_and_the_log_keeps_thirty_days(outbox):
    for outbox.now in range(0, 40 * DAY, DAY):
        await outbox.send(Once("key", outbox.now + 7 * DAY))
        await deliveries.purge_old_deliveries(outbox.store)
    assert [each.data["day"] for each in await outbox.log()] == [14, 21, 28, 35]


async def test_a_lapsed_claim_is_taken_over_and_its_late_result_refused(outbox):
    await outbox.send()
    [lapsed] = await deliveries.claim_due(outbox.store, "ops", 10, 20)
    assert not await deliveries.claim_due(outbox.store, "ops", 10, 20)
    outbox.now = 20
    [fresh] = await deliveries.claim_due(outbox.store, "ops", 10, 20)
    for claim, error in [(fresh, None), (lapsed, "No answer.")]:
        attempt = DeliveryAttempt(at=datetime.now(UTC), duration_s=0, error=error)
        await deliveries.log_attempt(outbox.store, claim, attempt, None)
    assert [each.status for each in await outbox.log()] == ["delivered"]
