"""A stretch of a run whose agent has an `entry`."""

import asyncio
import sys
import traceback
from pathlib import Path
from typing import Any

from pydantic_ai.agent import AbstractAgent

import covey
import covey_workers
from covey.ids import call_id
from covey.journal import EntryEnded
from covey.redaction import describe, diagnostic
from covey.schemas import violations
from covey_workers import hooks
from covey_workers.entries import adoption, values
from covey_workers.entries.durable import context_for
from covey_workers.entries.flow import Flow, steps_that_raised
from covey_workers.entries.loading import load_entry
from covey_workers.entries.own_models import ModelGaveUp
from covey_workers.models.caller import ModelCaller
from covey_workers.outcomes import Failed, Finished, Outcome
from covey_workers.stretch import Stretch
from covey_workers.usercode import as_text, first_of

_LIBRARIES = (*(str(Path(each.__file__ or "").parent) for each in (covey, covey_workers)), sys.prefix, sys.base_prefix)


async def run_entry(stretch: Stretch, models: ModelCaller, draining: asyncio.Event) -> Outcome:
    entry, run = load_entry(str(stretch.agent.entry)), stretch.run
    if stretch.agent.hooks and (refusal := await hooks.before_step(stretch)):
        return refusal
    flow = Flow(stretch, "entry", can_park=True, draining=draining)
    context = context_for(flow, call_id(run.id, 0, 0))

    async def work() -> Any:
        adoption.adopt_agents(models)
        if isinstance(entry, AbstractAgent):
            return values.storable(await adoption.run_agent(entry, stretch, models, context), "The agent's output")
        return values.storable(await entry(context, run.input), "What the entry returned")

    if not isinstance(ended := await flow.run(work), asyncio.Future):
        return ended
    if error := ended.exception():
        stretch.record(EntryEnded(None, " ".join(steps_that_raised(error))))
        return _failure(first_of(error))
    output, schema = ended.result(), stretch.agent.output_schema
    if schema is not None and stretch.agent.check_output and (problems := violations(schema, output)):
        return Failed("invalid_output", diagnostic(f"The output does not match output_schema: {'; '.join(problems)}"))
    if run.session_id and stretch.history.messages[-1] is stretch.history.prompt[-1]:  # Not again after a crash.
        stretch.record(EntryEnded(as_text(output)))
    return Finished(output)


def _failure(error: BaseException) -> Failed:
    if isinstance(error, ModelGaveUp):
        return Failed(error.failure_code, error.message)
    frames = [
        *traceback.extract_tb(error.__traceback__),
        *traceback.extract_tb(getattr(error.__cause__, "__traceback__", None)),
    ]
    own = [frame for frame in frames if not frame.filename.startswith(_LIBRARIES)]
    where = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return Failed("entry_failed", describe(error) + where)
