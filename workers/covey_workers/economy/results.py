"""How a batched call went, in the form that is kept for its run."""

from dataclasses import asdict, replace

from pydantic_ai.messages import ModelResponse
from pydantic_ai.models.batch import BatchRequest, BatchResult
from pydantic_core import from_json

from covey.store.economy.calls import Ending
from covey.store.ledger import CallStatus, Charge
from covey.text import dump
from covey_workers.models.catalog import Endpoint
from covey_workers.models.failures import Failure, classify
from covey_workers.models.pricing import charge_for

ASK_AGAIN = Ending()
UNRUN = Failure("batch_expired", "The provider's batch ended before this request ran.", True, False)


def failed(failure: Failure, *, billed: bool = False) -> Ending:
    charge = Charge(0, CallStatus.CUT_OFF, None) if billed else ASK_AGAIN.charge
    return Ending(charge, dump({"failure": asdict(replace(failure, maybe_billed=billed))}))


def ending_of(endpoint: Endpoint, result: BatchResult) -> Ending:
    """It is priced here, since its run may be gone. Only a request that succeeded is billed."""
    try:
        reply = endpoint.model.batch_decode(result, BatchRequest(custom_id=result.custom_id, messages=[]))
    except Exception as error:
        if result.status != "succeeded":
            return failed(classify(error, 0) if result.status == "errored" else UNRUN)
        charge = Charge(0, CallStatus.CUT_OFF, None)
    else:
        charge = charge_for(0, reply, endpoint)
    return Ending(replace(charge, model=endpoint.model_id), dump({"body": result.body, "cost": charge.cost}))


def read_result(endpoint: Endpoint, request: BatchRequest, stored: str) -> tuple[ModelResponse, int | None] | Failure:
    """A reply and its cost."""
    result = from_json(stored)
    if "failure" in result:
        return Failure(**result["failure"])
    try:
        raw = BatchResult(custom_id=request.custom_id, status="succeeded", body=result["body"])
        return endpoint.model.batch_decode(raw, request), result["cost"]
    except Exception as error:
        return replace(classify(error, 0), maybe_billed=True)
