"""What a run passes before a model call. With no limits and no recent 429 the gate is open, and costs nothing."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from weakref import WeakValueDictionary

from pydantic_core import from_json

from covey.backend import Backend
from covey.signals import Topic
from covey.store import deferrals
from covey.text import dump
from covey_workers.limits.board import Board
from covey_workers.limits.timeline import Timeline
from covey_workers.limits.traffic import LONGEST_SLEEP, Ask, Full, Go, Later, Limits, Line, Report, Standing

Permit = Callable[[Report], None]
"""Call it once, when the call is over."""

_POLL_SECONDS = 0.05
_PAUSE_UNLESS_TOLD, _LONGEST_PAUSE = 0.5, 86_400


class Gate:
    def __init__(self, board: Board, limits: Limits, cool: Callable[[float], None]) -> None:
        self.limits = limits
        self.board = board
        self.look_until = 0.0
        """Another worker has met a 429, and may have put the brake on."""
        self._cool = cool
        self._lines: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._ended = asyncio.Event()

    @property
    def open(self) -> bool:
        return not (any(self.limits) or self.board.timeline.brake or time.time() < self.look_until)

    def passage(self) -> Permit:
        """Through the open gate."""
        sent_at = self.board.now()

        def settle(report: Report) -> None:
            if report.pause is not None:
                pause = self._pause(report.pause)
                self.board.change(lambda timeline, now: timeline.slow_down(Go(0, sent_at), pause, now))

        return settle

    def line(self, name: str) -> asyncio.Lock:
        return self._lines.setdefault(name, asyncio.Lock())

    async def enter(self, ask: Ask, *, due: bool) -> tuple[Permit, float] | Later:
        """A permit and how soon it holds, or when to come back. `due`: the run has done as it was last told."""
        verdict = await self._ask(ask, Standing.DUE if due else Standing.NEW)
        if isinstance(verdict, Full):
            with suppress(TimeoutError):
                # Only the first in each line asks, however long the line.
                async with asyncio.timeout(LONGEST_SLEEP), self.line(ask.flow):
                    while isinstance(verdict := await self._ask(ask, Standing.DUE), Full):
                        await self._until_a_call_ends()
        while isinstance(verdict, Full):
            verdict = await self._ask(ask, Standing.TIRED)
        return (self._permit(ask, verdict), verdict.delay) if isinstance(verdict, Go) else verdict

    async def _ask(self, ask: Ask, standing: Standing) -> Go | Later | Full:
        answer = self.board.change(
            lambda timeline, now: timeline.ask(self.limits, self.board.worker_id, ask, standing, now)
        )
        try:
            return await asyncio.shield(answer)
        except asyncio.CancelledError:
            answer.add_done_callback(
                lambda _: isinstance(go := answer.result(), Go) and self._permit(ask, go)(Report())
            )
            raise

    async def _until_a_call_ends(self) -> None:
        """At once for a call of this worker."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_POLL_SECONDS):
                await self._ended.wait()

    def _permit(self, ask: Ask, go: Go) -> Permit:
        def settle(report: Report) -> None:
            if report.pause is not None:
                report = report._replace(pause=self._pause(report.pause))
            elif not (self.limits.tpm or self.limits.max_concurrency or (go.number and report.tokens == (0, 0))):
                return
            self.board.change(
                lambda timeline, now: timeline.settle(self.limits, self.board.worker_id, ask, go, report, now)
            )
            self._ended.set()
            self._ended.clear()

        return settle

    def _pause(self, asked: float) -> float:
        self._cool(pause := min(asked or _PAUSE_UNLESS_TOLD, _LONGEST_PAUSE))
        return pause


class Gates:
    def __init__(self, backend: Backend, worker_id: str) -> None:
        self.cooling: dict[str, float] = {}
        """By model, the time before which no worker may call it."""
        self._backend = backend
        self._worker_id = worker_id
        self._gates: dict[str, Gate] = {}
        backend.signals.listen(Topic.COOLING, lambda message: self._hear(*message))

    def of(self, name: str) -> Gate:
        if name not in self._gates:
            model = self._backend.config.models.get(name)
            limits = Limits(model.rpm, model.tpm, model.max_concurrency) if model else Limits()
            board = Board(self._backend.signals, name, self._worker_id)
            self._gates[name] = Gate(board, limits, lambda seconds: self._cool(name, time.time() + seconds))
        return self._gates[name]

    async def renew(self) -> None:
        """Say again which calls this worker has in flight."""
        for gate in list(self._gates.values()):
            if gate.board.own_calls:
                await gate.board.change(lambda *_: None)

    async def close_up_lines(self) -> None:
        lines: defaultdict[str, dict[str, Line]] = defaultdict(dict)
        for subject, length, last_at in await deferrals.read_lines(self._backend.store):
            model, flow, tenant, weight = from_json(subject.removeprefix(deferrals.PREFIX))
            lines[model][subject] = Line(flow, tenant, weight, length, last_at - time.time())
        expecting = (name for name, gate in self._gates.items() if gate.board.timeline.flows)
        for model in {*lines, *expecting}:
            gate = self.of(model)
            spacings = await gate.board.change(partial(_close_up, gate.limits, list(lines[model].values())))
            for subject, line in lines[model].items():
                if line.flow in spacings:
                    await deferrals.close_up(self._backend.store, subject, model, time.time() + 1, spacings[line.flow])

    def _cool(self, name: str, until: float) -> None:
        self._hear(name, until)
        self._backend.signals.send(Topic.COOLING, [name, until], keep_until=until)

    def _hear(self, name: str, until: float) -> None:
        self.cooling[name] = max(until, self.cooling.get(name, 0))
        self.of(name).look_until = self.cooling[name] + 60


def line_of(model: str, ask: Ask) -> str:
    return deferrals.PREFIX + dump([model, ask.flow, ask.tenant, ask.weight])


def _close_up(limits: Limits, lines: list[Line], timeline: Timeline, now: float) -> dict[str, float]:
    return timeline.close_up(limits, lines, now)
