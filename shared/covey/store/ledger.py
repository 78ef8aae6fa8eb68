"""The ledger: a row is opened before each model call, and settled after it whoever owns the run by then."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from sqlalchemy import bindparam, update

from covey import metrics
from covey.store import budgets
from covey.store.batches.state import tally
from covey.store.budgets import Ref
from covey.store.sql import Query, insert_into, update_by_key, word
from covey.store.state import TOKENS, RunState
from covey.store.tables import ledger
from covey.store.transaction import Transaction


class CallStatus(StrEnum):
    OPEN = "open"
    ANSWERED = "answered"
    REFUSED = "refused"
    """Never sent, or answered with an error: not billed."""
    CUT_OFF = "cut_off"
    """Sent, with no whole answer: the provider may have billed it."""
    FEE = "fee"
    """Not a model call, but a cost that a tool reported."""


@dataclass(frozen=True)
class Hold:
    """An amount reserved in some budgets."""

    budgets: Sequence[Ref] = ()
    bound: int = 0


@dataclass(frozen=True)
class Batched:
    """A request for a provider's batch API."""

    id: str
    model: str
    purpose: str
    client: str
    """What the requests of one of the provider's batches must have in common."""
    body: str
    size: int
    most: int
    """The provider's limit on requests in a batch."""
    give_up_at: float | None


@dataclass(frozen=True)
class Attempt:
    number: int
    model: str
    hold: Hold = Hold()
    batched: Batched | None = None


@dataclass(frozen=True)
class Charge:
    """How the attempt of this number ended, or a fee. A `cost` of None is unknown."""

    number: int
    status: CallStatus
    cost: int | None
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    saved_by_batching: int = 0
    saved_by_caching: int = 0
    hold: Hold = Hold()
    model: str = ""


SAVINGS = ("saved_by_batching", "saved_by_caching")
_INSERT = insert_into(ledger)
_SETTLE = update_by_key(ledger, ("status", "cost", *SAVINGS, *TOKENS))
_CUT_OFF = Query(
    update(ledger)
    .where(ledger.c.run_id == bindparam("run"), ledger.c.epoch == bindparam("of_epoch"))
    .where(ledger.c.status == word(CallStatus.OPEN))
    .values(status=word(CallStatus.CUT_OFF))
)


def open_call(tx: Transaction, run: RunState, attempt: Attempt) -> None:
    run.open_calls += 1
    budgets.add(tx, attempt.hold.budgets, attempt.hold.bound)
    _insert(tx, run, run.epoch, attempt.model, Charge(attempt.number, CallStatus.OPEN, None, hold=attempt.hold))


def open_batched_call(tx: Transaction, run: RunState, attempt: Attempt) -> int:
    """It outlives the stretch, so it stands under an epoch that no worker ever has. Returns that."""
    add_unknown_call(tx, run, -run.epoch, attempt, CallStatus.OPEN)
    return -run.epoch


def add_unknown_call(
    tx: Transaction, run: RunState, epoch: int, attempt: Attempt, status: CallStatus = CallStatus.CUT_OFF
) -> None:
    tally(tx, run, -1)
    run.model_calls += 1
    run.unknown_costs += 1
    tally(tx, run, +1)
    budgets.add(tx, attempt.hold.budgets, attempt.hold.bound)
    _insert(tx, run, epoch, attempt.model, Charge(attempt.number, status, None, hold=attempt.hold))


def settle_batched_call(tx: Transaction, run_id: str, run: RunState | None, epoch: int, charge: Charge) -> None:
    """The ledger outlives a run that has been deleted."""
    if run:
        return settle(tx, run, epoch, charge)
    budgets.add(tx, charge.hold.budgets, 0 if charge.cost is None else charge.cost - charge.hold.bound)
    return _write_back(tx, run_id, epoch, charge)


def settle(tx: Transaction, run: RunState, epoch: int, charge: Charge) -> None:
    tally(tx, run, -1)
    _settle(tx, run, epoch, charge)
    tally(tx, run, +1)
    _count(charge)


def _count(charge: Charge) -> None:
    if charge.cost is None:
        metrics.UNKNOWN_COSTS.add(charge.model)
    elif charge.cost < 0:  # To Prometheus, a counter that falls has started over.
        metrics.REFUNDS.add(amount=-charge.cost / 1e9)
    else:
        metrics.SPEND.add(charge.model, amount=charge.cost / 1e9)
    for name in TOKENS:
        metrics.TOKENS.add(charge.model, name.removesuffix("_tokens"), amount=getattr(charge, name))


def _settle(tx: Transaction, run: RunState, epoch: int, charge: Charge) -> None:
    if charge.cost is not None:  # Otherwise the budgets keep the bound.
        run.cost += charge.cost
        budgets.add(tx, charge.hold.budgets, charge.cost - charge.hold.bound)
    if charge.status is CallStatus.FEE:
        run.unknown_costs += charge.cost is None
        return _insert(tx, run, epoch, None, charge)
    if run.owned_in(epoch):
        run.open_calls -= 1
    else:
        run.model_calls -= 1  # A late result: take back what `cut_off_open_calls` assumed.
        run.unknown_costs -= 1
    run.model_calls += charge.status is not CallStatus.REFUSED
    run.unknown_costs += charge.cost is None
    for name in TOKENS:
        setattr(run, name, getattr(run, name) + getattr(charge, name))
    return _write_back(tx, run.id, epoch, charge)


def _write_back(tx: Transaction, run_id: str, epoch: int, charge: Charge) -> None:
    tx.update(_SETTLE, {**vars(charge), "key_run_id": run_id, "key_epoch": epoch, "key_number": charge.number})


def cut_off_open_calls(tx: Transaction, run: RunState) -> None:
    if run.open_calls:
        tx.update(_CUT_OFF, {"run": run.id, "of_epoch": run.epoch})
        run.model_calls += run.open_calls
        run.unknown_costs += run.open_calls
        run.open_calls = 0


def _insert(tx: Transaction, run: RunState, epoch: int, model: str | None, charge: Charge) -> None:
    owner = {
        "run_id": run.id,
        "tenant": run.tenant,
        "user_id": run.user_id,
        "agent": run.agent,
        "batch_id": run.batch_id,
        "schedule_id": run.schedule_id,
    }
    held = {"bound": charge.hold.bound, "budgets": " ".join(ref.id for ref in charge.hold.budgets) or None}
    tx.insert(_INSERT, {**vars(charge), **owner, **held, "epoch": epoch, "model": model, "at": tx.now})
