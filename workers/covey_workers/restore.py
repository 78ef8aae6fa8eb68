"""Rebuilds a claimed run from the store."""

from collections.abc import Sequence
from contextlib import aclosing

from covey.definition import Definition
from covey.hooks import Rollback
from covey.journal import HistoryCompacted, ModelReplied, read_step
from covey.store import Store, files, replay
from covey.store.database import Record
from covey.store.replay import Assignment
from covey.store.sessions.turns import Turn, turns_before
from covey_workers.history import History
from covey_workers.memo import Memo

_FORK_NOTICE = (
    "You are now a subagent, forked from the conversation above. Other subagents are doing the rest of the work. "
    "Do only the task in the next message, and reply with its result."
)


class Restorer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._definitions: Memo[Definition] = Memo(1000)
        self._fork_points: Memo[History] = Memo(64)

    async def definition(self, digest: str) -> Definition:
        async def read() -> Definition:
            return Definition.from_text(await replay.read_definition(self._store, digest))

        return await self._definitions.get(digest, read)

    async def history(self, run: Assignment, *, has_steps: bool, before_turn: int | None = None) -> History:
        attached = await files.read_files(self._store, run.tenant, run.files.split()) if run.files else []
        if forked_from := await self._fork_point(run):
            history = History(
                run.id, run.input, attached, forked_from, _fork_notice(await self.definition(run.definition))
            )
        else:
            history = await self._in_session(run, attached)
        for entry in await replay.read_steps(self._store, run.id) if has_steps else ():
            step = read_step(entry)
            if isinstance(step, ModelReplied) and step.turn == before_turn:
                history.last_call = step
                break
            history.apply(step)
        return history

    async def _fork_point(self, run: Assignment) -> History | None:
        if (parent_id := run.parent_id) is None or run.fork_turn is None:
            return None

        async def read() -> History:
            parent = await replay.read_assignment(self._store, parent_id)
            return await self.history(parent, has_steps=True, before_turn=run.fork_turn)

        return await self._fork_points.get((parent_id, run.fork_turn), read)

    async def _in_session(self, run: Assignment, attached: Sequence[Record]) -> History:
        earlier, turns = None, await self._turns_in_view(run) if run.session_position else []
        for turn in reversed(turns):
            kept = await files.read_kept_files(self._store, run.tenant, turn.files.split()) if turn.files else []
            earlier = History(turn.run_id, turn.input, kept, earlier)
            for entry in turn.steps:
                earlier.apply(read_step(entry))
            earlier.close()
        history = History(run.id, run.input, attached, earlier)
        if earlier and turns[0].interrupted:
            history.rollbacks.append(Rollback("interrupted", turns[0].run_id, earlier.turn_under_way))
        return history

    async def _turns_in_view(self, run: Assignment) -> list[Turn]:
        """Latest first, and no further back than the last summary leaves in view."""
        turns: list[Turn] = []
        enough = None
        async with aclosing(turns_before(self._store, str(run.session_id), run.session_position or 0)) as earlier:
            async for turn in earlier:
                turns.append(turn)
                summaries = [read_step(entry) for entry in turn.steps if entry.kind == HistoryCompacted.kind]
                if enough is None and summaries and isinstance(latest := summaries[-1], HistoryCompacted):
                    enough = len(turns) + latest.kept  # Each turn has at least one message.
                if enough is not None and len(turns) >= enough:
                    break
        return turns


def _fork_notice(agent: Definition) -> str:
    waived = [name for name, given in [("JSON Schema", agent.output_schema is not None), ("goal", agent.goal)] if given]
    return _FORK_NOTICE + "".join(
        f" The {name} in the instructions does not apply to you." for name in waived if not agent.check_output
    )
