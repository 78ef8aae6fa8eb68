"""The agent loop. What to do next follows from the history alone."""

import asyncio

from covey_workers import hooks
from covey_workers.answers import judge_answer
from covey_workers.compaction import summary_needed
from covey_workers.entries.running import run_entry
from covey_workers.goals import pursue_goal
from covey_workers.models.caller import ModelCaller
from covey_workers.models.question import next_turn
from covey_workers.outcomes import Failed, Finished, HandedBack, Outcome
from covey_workers.stretch import Stretch
from covey_workers.tools.calls import run_calls
from covey_workers.tools.toolbox import Toolbox, Toolboxes


async def advance(stretch: Stretch, models: ModelCaller, toolboxes: Toolboxes, draining: asyncio.Event) -> Outcome:
    history, agent = stretch.history, stretch.agent
    outcome: Outcome | None = None
    toolbox: Toolbox | None = None
    if agent.entry:
        outcome = await run_entry(stretch, models, draining)
    while outcome is None:
        if history.answer is not None and not (agent.goal and draining.is_set()):
            outcome = judge_answer(stretch, history.answer)
            if isinstance(outcome, Finished):
                outcome = await pursue_goal(stretch, models, outcome)
        elif draining.is_set():
            outcome = HandedBack()
        elif history.turns_used >= agent.max_turns:
            # Before the last reply's tools run, since no turn is left in which to use their results.
            outcome = Failed("max_turns", f"The agent had no answer after {agent.max_turns} turns (max_turns).")
        elif agent.hooks and (refusal := await hooks.before_step(stretch)):
            outcome = refusal
        elif history.calls and toolbox:  # With the tools that the model was shown.
            outcome = await run_calls(stretch, toolbox)
        elif not isinstance(current := await toolboxes.current(stretch, toolbox), Toolbox):
            outcome = current
        else:
            toolbox = current
            if not history.calls:
                turn = next_turn(stretch, toolbox.parameters)
                outcome = await models.ask(stretch, summary_needed(stretch, models.catalog, turn) or turn)
    if agent.hooks and isinstance(outcome, Finished | Failed):
        await hooks.on_complete(stretch, outcome)
    return outcome
