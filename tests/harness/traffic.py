"""Drives the traffic rules in simulated time, as runs on workers would, against a provider with a sliding window."""

import heapq
import itertools
import random
from collections import defaultdict, deque
from dataclasses import dataclass, field

from covey_workers.limits.traffic import LONGEST_SLEEP, Ask, Full, Later, Limits, Line, Report, Standing, Traffic


@dataclass
class Simulation:
    limits: Limits
    enforced: Limits | None = None
    window: float = 60
    call_seconds: float = 1
    now: float = 1e9
    traffic: Traffic = field(default_factory=Traffic)
    calls: list = field(default_factory=list)
    """Of (time, flow, tokens, delay before it)."""
    refusals: list = field(default_factory=list)
    parks: int = 0
    most_in_flight: int = 0

    def __post_init__(self):
        self.start, self.random, self._agenda, self._order = self.now, random.Random(1), [], itertools.count()
        self._recent, self._in_flight, self._cool_until = deque(), 0, 0
        self.enforced = self.enforced or self.limits
        self._schedule(self._housekeeping(), 1)

    def add(self, flow, *, tenant="t", weight=1, width=1, calls=10**9, after=0, every=0):
        for _ in range(width):
            self._schedule(self._lane(Ask(flow, tenant, weight, 500, 4096), calls, every), after)

    def run(self, seconds):
        while self._agenda and self._agenda[0][0] < self.start + seconds:
            self.now, _, lane, _ = heapq.heappop(self._agenda)
            if (step := next(lane, None)) is not None:
                self._schedule(lane, *(step if isinstance(step, tuple) else [step]))
        return self

    def of(self, flow=None, since=0):
        return [call for call in self.calls if flow in (None, call[1]) and call[0] >= since]

    def cancel_parked(self, flow):
        self._agenda = sorted(entry for entry in self._agenda if not (entry[3] and entry[3].flow == flow))

    def _schedule(self, lane, delay, parked=None):
        heapq.heappush(self._agenda, [self.now + delay, next(self._order), lane, parked])

    def _housekeeping(self):
        while True:
            parked = defaultdict(list)
            for entry in sorted(entry for entry in self._agenda if entry[3]):
                parked[entry[3][:3]].append(entry)
            lines = [Line(*key, len(entries), entries[-1][0] - self.now) for key, entries in parked.items()]
            spacings = self.traffic.close_up(self.limits, lines, self.now)
            for (flow, *_), entries in parked.items():
                for place, entry in enumerate(entries if flow in spacings else ()):
                    entry[0] = min(entry[0], self.now + 1 + place * spacings[flow])
            heapq.heapify(self._agenda)
            yield 2

    def _lane(self, ask, calls, every):
        while calls:
            began, standing, due_at = self.now, Standing.NEW, 0
            while True:
                if self._cool_until > self.now:
                    yield self._cool_until - self.now + self.random.random() / 10
                    continue
                self.traffic.in_flight = {w: (self.now + 10, c) for w, (_, c) in self.traffic.in_flight.items()}
                self.traffic.tidy(self.now)
                verdict = self.traffic.ask(self.limits, "w", ask, standing, self.now)
                if isinstance(verdict, Later):
                    self.parks += verdict.delay > LONGEST_SLEEP
                    yield verdict.delay + 0.002, ask if verdict.delay > LONGEST_SLEEP else None
                    standing, due_at = Standing.DUE, self.now
                elif isinstance(verdict, Full):
                    yield min(0.05, self.call_seconds / 20) * self.random.uniform(0.5, 1.5)
                    standing = Standing.TIRED if self.now - due_at > LONGEST_SLEEP else standing
                else:
                    break
            yield verdict.delay + self.random.random() / 200
            tokens = (600, self.random.randrange(50, 750))
            if (pause := self._refusal(sum(tokens))) is not None:
                self.refusals.append(self.now - self.start)
                self._cool_until, report = self.now + pause, Report(0, pause=pause)
            else:
                calls -= 1
                self.calls.append((self.now - self.start, ask.flow, sum(tokens), self.now - began))
                self._in_flight += 1
                self.most_in_flight = max(self.most_in_flight, self._in_flight)
                yield (seconds := self.call_seconds * self.random.uniform(0.5, 1.5))
                self._in_flight -= 1
                report = Report(seconds, tokens)
            self.traffic.settle(self.limits, "w", ask, verdict, report, self.now)
            yield every * self.random.uniform(0, 2) + 0.005

    def _refusal(self, tokens):
        while self._recent and self._recent[0][0] <= self.now - self.window:
            self._recent.popleft()
        rpm, tpm, _ = (limit * self.window / 60 if limit else float("inf") for limit in self.enforced)
        if len(self._recent) >= rpm or (self.enforced.tpm and sum(used for _, used in self._recent) >= tpm):
            return self._recent[0][0] + self.window - self.now
        return self._recent.append((self.now, tokens))
