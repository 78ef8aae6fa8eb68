"""A run's side of a batched call: hand in the request and park, then take the reply."""

import time
from dataclasses import replace
from enum import Enum
from typing import Final, Literal

from pydantic_ai.exceptions import UserError
from pydantic_ai.models.batch import BatchRequest

from covey.errors import ConfigError
from covey.ids import new_id
from covey.journal import ModelBatched
from covey.prices import no_batch_api_message
from covey.store.economy import calls
from covey.store.ledger import Batched, Hold
from covey.store.store import outlasting
from covey.store.waits import Want
from covey.types import WaitKind
from covey_workers.economy.results import read_result
from covey_workers.models.caching import Marks
from covey_workers.models.catalog import Endpoint
from covey_workers.models.failures import Failure, classify
from covey_workers.models.question import TURN, Question
from covey_workers.models.recording import record_failure, record_reply
from covey_workers.models.request import compose
from covey_workers.outcomes import Parked
from covey_workers.stretch import Stretch

_MOST_AT_ONCE = 100_000


class _Gone(Enum):
    GONE = "gone"


GONE: Final = _Gone.GONE


def is_for_batch(endpoint: Endpoint, question: Question) -> bool:
    """A summary or a verdict goes live if its model has no batch API. Raises `ConfigError` for a turn."""
    if question.own and not question.own.can_park:
        return False
    # Any worker may be the one to submit it, and must be able to build the model from its name.
    known = not (question.own and question.own.endpoint)
    if known and endpoint.model.batch_max_requests:
        return True
    if question.purpose == TURN or question.own:
        unknown = f"economy: give the model {endpoint.name!r} an alias under [models], with its base_url if it has one."
        raise ConfigError(no_batch_api_message(endpoint.name) if known else unknown)
    return False


async def submit(
    stretch: Stretch, endpoint: Endpoint, question: Question, request: BatchRequest, hold: Hold, live_at: float | None
) -> Parked | None:
    """Raises `OverBudget`."""
    model = endpoint.model
    try:
        encoded = await model.batch_encode(replace(request, custom_id=new_id("request")))
        size, room = model.batch_request_size(encoded), model.batch_max_bytes
        if room and size > room:
            raise UserError(f"The request takes {size:,} bytes, more than the {room:,} that a batch can hold.")
    except Exception as error:
        record_failure(stretch, endpoint, question.purpose, classify(error, 0), costly=False)
        return None
    most = min(_MOST_AT_ONCE, model.batch_max_requests or 1)
    call = Batched(encoded.custom_id, endpoint.name, question.purpose, encoded.group, encoded.body, size, most, live_at)
    await stretch.recorder.begin_model_call(endpoint.model_id, hold, call)
    stretch.history.apply(ModelBatched(call.id, call.model, call.purpose))
    return _parked(stretch, call.id, live_at)


async def collect(
    stretch: Stretch, endpoint: Endpoint, question: Question, sent: ModelBatched
) -> Parked | Literal[_Gone.GONE] | None:
    """None once the reply or the failure is recorded. `GONE` if the question must be asked anew."""
    call = await outlasting(lambda: calls.read_call(stretch.backend.store, sent.request_id))
    if call is None or call["result"] is None:
        waiting = call and _parked(stretch, sent.request_id, call["give_up_at"])
        if waiting and (waiting.wants[0].due_at or 1e18) > time.time():
            return waiting
        del stretch.history.batched[sent.purpose]
        return GONE
    request = compose(stretch, endpoint, question, Marks(False, list(question.messages)))
    stretch.recorder.progress.taken.append(sent.request_id)
    if isinstance(result := read_result(endpoint, request, call["result"]), Failure):
        record_failure(stretch, endpoint, question.purpose, result, costly=result.maybe_billed)
    else:
        record_reply(stretch, endpoint, question, *result)
    return None


def _parked(stretch: Stretch, call_id: str, live_at: float | None) -> Parked:
    """From `live_at`, the provider has a while to cancel and to hand over what it has done, which is billed anyway."""
    return Parked([Want(WaitKind.PROVIDER_BATCH, call_id, live_at and live_at + stretch.agent.finish_margin / 3)])
