"""The agent loop. What to do next follows from the history alone."""

import asyncio

from covey_workers.answers import judge_answer
from covey_workers.models.caller import ModelCaller
from covey_workers.outcomes import Failed, HandedBack, Outcome
from covey_workers.stretch import Stretch
from covey_workers.tools.calls import run_calls
from covey_workers.tools.toolbox import Toolbox, Toolboxes


async def advance(stretch: Stretch, models: ModelCaller, toolboxes: Toolboxes, draining: asyncio.Event) -> Outcome:
    history, limit = stretch.history, stretch.agent.max_turns
    outcome: Outcome | None = None
    toolbox: Toolbox | None = None
    while outcome is None:
        if history.answer is not None:
            outcome = judge_answer(stretch, history.answer)
        elif history.turns_used >= limit:
            # Before the last reply's tools run, since no turn is left in which to use their results.
            outcome = Failed("max_turns", f"The agent had no answer after {limit} turns (max_turns).")
        elif draining.is_set():
            outcome = HandedBack()
        elif history.calls and toolbox:  # With the tools that the model was shown.
            outcome = await run_calls(stretch, toolbox)
        elif isinstance(current := await toolboxes.current(stretch, toolbox), Toolbox):
            toolbox = current
            outcome = None if history.calls else await models.ask(stretch, toolbox)
        else:
            outcome = current
    return outcome
