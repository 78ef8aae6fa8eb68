"""Rebuilds a claimed run from the store."""

from covey.definition import Definition
from covey.journal import ModelReplied, read_step
from covey.store import Store, files, replay
from covey.store.replay import Assignment
from covey_workers.history import History
from covey_workers.memo import Memo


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
        agent = await self.definition(run.definition)
        free_format = agent.output_schema is not None and not agent.check_output
        attached = await files.read_files(self._store, run.tenant, run.files.split()) if run.files else []
        history = History(run.id, run.input, attached, await self._fork_point(run), free_format)
        for entry in await replay.read_steps(self._store, run.id) if has_steps else ():
            step = read_step(entry)
            if isinstance(step, ModelReplied) and step.turn == before_turn:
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
