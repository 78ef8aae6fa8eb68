"""Drives the traffic rules in simulated time, as the runs of three workers would, against a provider with a limit."""

import heapq
import itertools
import math
import random
from collections import defaultdict, deque
from dataclasses import dataclass, field

from covey_workers.limits.timeline import Timeline
from covey_workers.limits.traffic import LONGEST_SLEEP, Ask, Full, Later, Limits, Line, Report, Standing


@dataclass
class Provider:
    """Called for each request. It returns None to take it, or else how long until it would."""

    per_minute: float = math.inf
    seconds: float = 60
    in_tokens: bool = False
    used: float = 0
    since: float = 0
    recent: deque = field(default_factory=deque)

    def __call__(self, now, tokens):
        return self.refusal(now, self.per_minute * self.seconds / 60, tokens if self.in_tokens else 1)


class Sliding(Provider):
    def refusal(self, now, allowed, amount):
        while self.recent and self.recent[0][0] <= now - self.seconds:
            self.used -= self.recent.popleft()[1]
        if self.used >= allowed:
            return self.recent[0][0] + self.seconds - now
        self.used += amount
        return self.recent.append((now, amount))


class Fixed(Provider):
    def refusal(self, now, allowed, amount):
        if now >= self.since + self.seconds:
            self.since, self.used = now - now % self.seconds, 0
        if self.used >= allowed:
            return self.since + self.seconds - now
        self.used += amount
        return None


class Bucket(Provider):
    def refusal(self, now, allowed, amount):
        self.since, self.used = now, max(0, self.used - (now - self.since) * self.per_minute / 60)
        if self.used + amount > allowed:
            return (self.used + amount - allowed) * 60 / self.per_minute
        self.used += amount
        return None


@dataclass
class Fleet:
    limits: Limits
    provider: Provider | None = None
    call_seconds: float = 1
    retry_after: object = float
    """What the fleet makes of the provider's true delay."""
    seed: int = 1
    timeline: Timeline = field(default_factory=Timeline)
    calls: list = field(default_factory=list)
    """Of (time, flow, tokens, delay before it)."""
    refusals: list = field(default_factory=list)
    parks: int = 0
    most_in_flight: int = 0

    def __post_init__(self):
        self.random, self._agenda, self._order = random.Random(self.seed), [], itertools.count()
        self.start = self.now = 1e9 + self.random.uniform(0, 60)
        self._in_flight, self._cool_until, self._workers = 0, 0, itertools.cycle("abc")
        rpm, tpm, _ = self.limits
        self.provider = self.provider or Sliding(rpm or tpm or math.inf, in_tokens=bool(tpm))
        self._schedule(self._housekeeping(), 1)

    def add(self, flow, *, tenant="t", weight=1, width=1, calls=10**9, after=0, every=0):
        for place in range(width):
            lane = self._lane(next(self._workers), Ask(flow, tenant, weight, 500, 4096), calls, every)
            self._schedule(lane, after + place / 1000)
        return self

    def run(self, seconds):
        while self._agenda and self._agenda[0][0] < self.start + seconds:
            self.now, _, lane, _ = heapq.heappop(self._agenda)
            if (step := next(lane, None)) is not None:
                self._schedule(lane, *(step if isinstance(step, tuple) else [step]))
        return self

    def of(self, flow=None, since=0, until=math.inf):
        return [call for call in self.calls if flow in (None, call[1]) and since <= call[0] < until]

    def cancel_parked(self, flow):
        self._agenda = sorted(entry for entry in self._agenda if not (entry[3] and entry[3].flow == flow))

    def _schedule(self, lane, delay, parked=None):
        heapq.heappush(self._agenda, [self.now + delay, next(self._order), lane, parked])

    def _housekeeping(self):
        while True:
            self.timeline.in_flight = {w: (self.now + 10, c) for w, (_, c) in self.timeline.in_flight.items()}
            self.timeline.tidy(self.now)
            parked = defaultdict(list)
            for entry in sorted(entry for entry in self._agenda if entry[3]):
                parked[entry[3][:3]].append(entry)
            lines = [Line(*key, len(entries), entries[-1][0] - self.now) for key, entries in parked.items()]
            spacings = self.timeline.close_up(self.limits, lines, self.now)
            for (flow, *_), entries in parked.items():
                for place, entry in enumerate(entries if flow in spacings else ()):
                    entry[0] = min(entry[0], self.now + 1 + place * spacings[flow])
            heapq.heapify(self._agenda)
            yield 2

    def _lane(self, worker, ask, calls, every):
        for _ in range(calls):
            began, standing = self.now, Standing.NEW
            while True:
                go = yield from self._turn(worker, ask, standing)
                tokens, standing = (600, self.random.randrange(50, 750)), Standing.DUE
                yield self.random.expovariate(100)  # The commit of the attempt, and the way there.
                if (pause := self.provider(self.now, sum(tokens))) is None:
                    break
                self.refusals.append(self.now - self.start)
                yield self.random.uniform(0.005, 0.03)  # Meanwhile other calls leave.
                self._cool_until = max(self._cool_until, self.now + (pause := self.retry_after(pause)))
                self.timeline.settle(self.limits, worker, ask, go, Report(0, pause=pause), self.now)
                yield max(pause, 0.25) * self.random.uniform(1, 1.1)
            self.calls.append((self.now - self.start, ask.flow, sum(tokens), self.now - began))
            self._in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self._in_flight)
            yield (seconds := self.call_seconds * self.random.uniform(0.5, 1.5))
            self._in_flight -= 1
            self.timeline.settle(self.limits, worker, ask, go, Report(seconds, tokens), self.now)
            yield every * self.random.uniform(0, 2) + 0.005

    def _turn(self, worker, ask, standing):
        due_at = 0
        while True:
            if (cooling := self._cool_until - self.now) > 0:  # A parked run's timer is up to half a second late.
                yield cooling + self.random.uniform(0, 0.5 if cooling > LONGEST_SLEEP else 0.005)
            elif isinstance(verdict := self.timeline.ask(self.limits, worker, ask, standing, self.now), Later):
                self.parks += verdict.delay > LONGEST_SLEEP
                yield verdict.delay + 0.002, ask if verdict.delay > LONGEST_SLEEP else None
                standing, due_at = Standing.DUE, self.now
            elif isinstance(verdict, Full):
                yield min(0.05, self.call_seconds / 20) * self.random.uniform(0.5, 1.5)
                standing = Standing.TIRED if self.now - due_at > LONGEST_SLEEP else standing
            else:
                yield verdict.delay
                if self._cool_until <= self.now:
                    return verdict
                self.timeline.settle(self.limits, worker, ask, verdict, Report(), self.now)
